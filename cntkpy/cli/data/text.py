"""CTF files whose streams nobody has declared."""

import argparse
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from cntkpy._core.ctf_scan import MAX_FIELDS, FaultKind, Ids, Parser, Surveyor
from cntkpy.cli.data.contents import (
    MAX_FAULTS,
    PIECE_BYTES,
    Contents,
    Piece,
    as_type,
    in_order,
    stream,
    unfinite_sequences,
)
from cntkpy.cli.listing import counted
from cntkpy.io.corpus import DataError
from cntkpy.io.ctf import data_start, parsed_columns
from cntkpy.io.ctf_faults import FaultWording
from cntkpy.io.files import DataFile
from cntkpy.io.streams import StreamInformation

# A comment on the first line keeps what CBF states and text does not.
DESCRIPTION = "|# cntkpy streams:"
DESCRIBED = re.compile(r"(\S+)=(dense|sparse),([1-9][0-9]{0,9}),(float32|float64)(,defines_mb_size)?(?!\S)")
# The reader's messages name its settings.
OPTIONS = {"set skipSequenceIds": "use --skip-sequence-ids", "set defines_mb_size on": "use --defines-mb-size with"}


def description(streams: Iterable[StreamInformation], sizing: int | None) -> str:
    """Empty if the values say it all."""
    entries = [
        f"{each.name}={each.storage_format},{each.dim},{each.dtype}" + ",defines_mb_size" * (number == sizing)
        for number, each in enumerate(streams)
        if each.is_sparse or each.dtype != np.float32 or number == sizing
    ]
    return " ".join(["", DESCRIPTION, *entries]) if entries else ""


def _described(first_line: bytes) -> dict[str, StreamInformation]:
    entries = DESCRIBED.findall(first_line.decode(errors="replace").partition(DESCRIPTION)[2])
    return {
        name: stream(name, storage == "sparse", int(dim), dtype, bool(sizing))
        for name, storage, dim, dtype, sizing in entries
    }


class TextContents(Contents):
    """One pass finds the fields and cuts the file into pieces; a second parses them."""

    format = "CTF"

    def __init__(self, file: DataFile, options: argparse.Namespace) -> None:
        super().__init__(file.name)
        self._file, self._pads = file, options.pad
        start, line = data_start(file)
        no_streams = FaultWording(file, [stream("", False, 1, np.float32)], [""])
        described = _described(no_streams.line_at(start))
        flagged = (name for name, each in described.items() if each.m_defines_mb_size)
        sizing = options.defines_mb_size or next((name for name in flagged if name in (options.only or [name])), "")
        self._rules = options.text_ids, sizing.encode()
        ids = Ids.IGNORED if options.skip_sequence_ids else Ids.UNDECIDED
        survey = Surveyor(ids, *self._rules, PIECE_BYTES)
        survey.scan(file.descriptor, start, file.size, line)
        if survey.overflow_line:
            raise DataError(
                f"{self.path}, line {survey.overflow_line}: the file has over {MAX_FIELDS} different fields"
            )
        fields = {field["name"].decode(errors="surrogateescape"): field for field in survey.fields}
        for fault in survey.faults:
            if fault["kind"] == FaultKind.LONG_LINE or not fields:
                raise DataError(no_streams.describe(fault))
        if not fields:
            raise DataError(f"{self.path}: it holds no sequences")

        dims, sizers = dict(options.dim), [sizing] * bool(sizing)
        self.check_names("--dim", dims, list(fields))
        self.check_names("--defines-mb-size", sizers, list(fields))
        names = self.chosen(list(fields), options)
        # Were a mistyped name taken for a stream, every other sequence would be blamed for lacking it.
        named = {*options.only, *dims, *sizers}
        enough = min(survey.sequences / 2, max(fields[name]["sequences"] for name in names))
        strays = [name for name in names if name not in named and fields[name]["sequences"] < enough]
        self._strays = [(fields[name]["line"], self._stray(name, fields[name], survey.sequences)) for name in strays]
        for name in names:
            if name not in strays:
                guess = described.get(name) or self._guessed(name, fields[name], name in dims)
                dtype = options.precision or guess.dtype
                self.streams.append(stream(name, guess.is_sparse, dims.get(name, guess.dim), dtype, name == sizing))
        self.check_names("--defines-mb-size", sizers, [each.name for each in self.streams], "chosen stream")
        self._dtype = max((each.dtype for each in self.streams), key=lambda dtype: dtype.itemsize)
        self._wording = FaultWording(file, self.streams, [each.name for each in self.streams])

        chunks, self._sizes, _ = survey.results()
        self._ids = survey.ids
        self._bounds = [[0, start, line], *chunks[1:].tolist(), [len(self._sizes), file.size, survey.line]]
        if left_out := survey.sequences - len(self._sizes):
            self.notes.append(f"Left out, as by the reader: {counted(left_out, 'sequence')} without {sizing!r}.")
        if survey.is_renumbered and survey.ids in (Ids.NUMBERS, Ids.WORDS):
            self.losses.append("The sequences are numbered afresh from 0; a join by the old ids would not match.")

    def _stray(self, name: str, field: Mapping[str, Any], sequences: int) -> str:
        return (
            f"{self.path}, line {field['line']}: the field {name[:40]!r}, first met here, is in only "
            f"{field['sequences']:,} of {sequences:,} sequences; if it is no slip, list the others after --only"
        )

    def _guessed(self, name: str, field: Mapping[str, Any], has_dim: bool) -> StreamInformation:
        """What most of a field's samples are. One whose samples are all empty can only be sparse."""
        widths = field["widths"]
        if field["sparse_samples"] < sum(widths.values()):
            dim = max(widths) if self._pads else max(widths, key=lambda width: (widths[width], width))
            return stream(name, False, dim, np.float32)
        if not has_dim:
            self.notes.append(f"The dimension of {name!r} is its largest index plus 1; --dim {name}=N states it.")
        return stream(name, True, field["largest_index"] + 1, np.float32)

    def text_layout(self) -> tuple[bool, int | None]:
        sizing = next((number for number, each in enumerate(self.streams) if each.m_defines_mb_size), None)
        return sizing is not None or self._sizes.max(initial=1) > 1, sizing

    def pieces(self) -> Iterator[Piece]:
        return in_order(self._parse, pairwise(self._bounds))

    def _parse(self, bounds: tuple[list[int], list[int]]) -> Piece:
        (first, start, line), (last, stop, end_line) = bounds
        fields = [(each.name.encode(errors="surrogateescape"), each.dim, each.is_sparse) for each in self.streams]
        extent = last - first, end_line - line, stop - start
        parser = Parser(self._ids, *self._rules, MAX_FAULTS, fields, self._dtype, *extent)
        parser.thorough, parser.strict = True, not self._pads
        parser.scan(self._file.descriptor, start, stop, line)
        faults = [(fault["line"], self._describe(fault)) for fault in parser.faults]
        sizes = self._sizes[first:last]
        if len(faults) <= MAX_FAULTS and (parser.count, parser.total_size) != (len(sizes), sizes.sum()):
            raise self._file.changed()
        columns = parsed_columns(parser, self.streams, bool(faults))
        for number, each in enumerate(self.streams):
            # Repeated indices add up.
            if each.dtype != self._dtype or each.is_sparse:
                columns[number] = as_type(columns[number], each.dtype)
                for sequence in unfinite_sequences(columns[number], each.dim):
                    place = f"{self.path}, sequence {first + sequence}, stream {each.name!r}"
                    faults.append((line, f"{place}: a value is too large for {each.dtype}"))
        faults += [stray for stray in self._strays if line <= stray[0] < end_line]
        return Piece(columns, sizes, [text for _, text in sorted(faults, key=itemgetter(0))])

    def _describe(self, fault: Mapping[str, Any]) -> str:
        text = self._wording.describe(fault)
        for setting, option in OPTIONS.items():
            text = text.replace(setting, option)
        is_short = fault["kind"] == FaultKind.CUT_SHORT and not text.endswith("cut short")
        return text + "; --pad fills it with zeros, as the reader does" * is_short
