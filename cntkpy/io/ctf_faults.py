"""Words the faults that the text scanner finds, from a second look at their lines."""

import re
from collections.abc import Mapping
from typing import Any

from cntkpy._core.ctf_scan import MAX_LINE_BYTES, MAX_PADDING, FaultKind
from cntkpy.io.files import DataFile
from cntkpy.io.streams import StreamInformation

LONGEST_LOOK = 1 << 24
NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")


def _values(field: str) -> list[str]:
    return re.findall(r"[^ \t]+", field.partition("|")[0])


def _why_no_number(word: str) -> str:
    if re.fullmatch(r"(?i)[-+]?(nan|inf|infinity)", word):
        return f"{_quoted(word)} is not a finite number"
    if "," in word:
        return f"{_quoted(word)} is not a number: write decimals with a point, not a comma, and part values with spaces"
    odd = re.search(r"[^!-~]", word)
    return f"{_quoted(word)} is not a number" + (f": it holds the character U+{ord(odd[0]):04X}" if odd else "")


def _why_no_pair(word: str, dim: int) -> str:
    if pair := re.match(r"(-?[0-9]+):", word):
        return f"index {pair[1][:40]} is outside the dimension {dim}"
    if re.fullmatch(NUMBER, word):
        return f"the stream is sparse, but {_quoted(word)} is a dense value, not index:value"
    return f"{_quoted(word)} is not index:value"


def _why_bad_start(line: str) -> str:
    if "\0" in line:
        return "it has zero bytes: the file must be UTF-8 text, not UTF-16 or binary"
    head, bar, _ = line.partition("|")
    if not bar:
        return f"{_quoted(line)} has no field; a field starts with '|' and a comment with '|#'"
    if re.fullmatch(r"[ \t]+[0-9]+[ \t]*", head):
        return f"the sequence id {head.strip()[:40]} is indented; it must start its line"
    return f"{_quoted(head.strip())} is not a sequence id, a whole number from 0 to 2**64 - 1"


class FaultWording:
    def __init__(self, file: DataFile, streams: list[StreamInformation], fields: list[str]) -> None:
        self._file, self._streams, self._fields = file, streams, fields

    def line_at(self, offset: int) -> bytes:
        """The line at `offset` with its line feed, or the start of a very long one."""
        count, left = 1024, self._file.size - offset
        while True:
            line, feed, _ = self._file.read(offset, min(count, left)).tobytes().partition(b"\n")
            if feed or count >= min(left, LONGEST_LOOK):
                return line + feed
            count *= 8

    def _names(self, offset: int) -> str:
        names = re.findall(r"\|([^#|\s][^|\s]{0,40})", self.line_at(offset).decode(errors="replace"))
        return ", ".join(map(repr, list(dict.fromkeys(names))[:20])) or "no fields"

    def _place(self, fault: Mapping[str, Any]) -> str:
        place = f"{self._file.name}, line {fault['line']}"
        if fault["stream"] < 0:
            return place
        name, field = self._streams[fault["stream"]].name, self._fields[fault["stream"]]
        return f"{place}, stream {name!r}" + (f" (field {field!r})" if field != name else "")

    def _rest(self, fault: Mapping[str, Any]) -> str:
        return self.line_at(fault["line_offset"])[fault["column"] :].decode(errors="replace").rstrip(" \t\r\n\x1a")

    def describe(self, fault: Mapping[str, Any]) -> str:
        line = self.line_at(fault["line_offset"])
        cause = self._cause(fault)
        is_unfinished = fault["line_offset"] + len(line) == self._file.size and not line.endswith(b"\n")
        if b"\r" in line.strip(b" \t\r\n\x1a"):
            cause = "it has a carriage return without a line feed; save the file with LF or CRLF line ends"
        elif is_unfinished and fault["kind"] not in (FaultKind.TOO_MANY_VALUES, FaultKind.LATE_ID):
            cause += "; the line has no line feed, so the file looks cut short"
        return f"{self._place(fault)}: {cause}"

    def _cause(self, fault: Mapping[str, Any]) -> str:
        rest = self._rest(fault)
        word = re.split(r"[ \t|]", rest, maxsplit=1)[0]
        stream = self._streams[fault["stream"]]
        match fault["kind"]:
            case FaultKind.BAD_START:
                return _why_bad_start(rest)
            case FaultKind.LATE_ID:
                return (
                    "it has a sequence id, but the first line has none; "
                    "give that line an id, or set skipSequenceIds to read each line as a sequence"
                )
            case FaultKind.LONG_LINE:
                return f"the line is longer than {int(MAX_LINE_BYTES)} bytes"
            case FaultKind.NO_NAME:
                return "a '|' has no field name directly after it"
            case FaultKind.REPEATED_STREAM:
                return "the field appears twice on the line; inside a comment, write '|#' for a bar"
            case FaultKind.BAD_NUMBER if not stream.is_sparse and re.match(r"[0-9]+:", word):
                return f"the stream is dense, but {_quoted(word)} is a sparse index:value pair"
            case FaultKind.BAD_NUMBER:
                return _why_no_number(word) if word else "an index has no value after its colon"
            case FaultKind.OUT_OF_RANGE:
                return f"{_quoted(word)} is too large for {stream.dtype}"
            case FaultKind.TOO_MANY_VALUES | FaultKind.CUT_SHORT:
                return f"expected {stream.dim} values, found {len(_values(rest))}"
            case FaultKind.BAD_INDEX:
                return _why_no_pair(word, stream.dim)
            case FaultKind.MISSING_STREAM:
                names = self._names(fault["line_offset"])
                return f"the sequence that starts here has no sample of it; this line has {names}"
            case FaultKind.NO_LONGEST_STREAM:
                return (
                    f"none of the fields {self._fields} is on every line of the sequence that starts here (this line "
                    f"has {self._names(fault['line_offset'])}); if that is meant, set defines_mb_size on one stream"
                )
        return f"padding short samples to {stream.dim} values adds over {int(MAX_PADDING)} zeros to one chunk"

    def padding(self, first: Mapping[str, Any]) -> str:
        return f"{self._place(first)}: {self._cause(first)}; this and any other short samples are padded with zeros"

    def never_found(self, field: str, offset: int) -> str:
        return (
            f"{self._file.name}: no line has the field {field!r}, which defines the minibatch size; "
            f"the first line has {self._names(offset)}"
        )
