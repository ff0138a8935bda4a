"""Delimited tables as streams: columns of numbers become dense samples, and a column of labels one-hot ones."""

import argparse
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby

import numpy as np

from cntkpy._formats.tables import Dialect, Table, TableReader
from cntkpy._formats.textfile import excerpt, line_error, read_names
from cntkpy._runtime.samples import SparseRows
from cntkpy.cli.data.contents import MAX_FAULTS, PIECE_BYTES, Contents, Piece, in_order, only_faults, stream, suggestion
from cntkpy.io.columns import Column

MAX_LINE_CHARACTERS = 1 << 26
MAX_CLASSES = 1 << 24
HINTS = "--delimiter and --decimal-point say how the file is written", "--header or --skip-lines passes over a heading"
CLASS_NUMBER = re.compile(r"\+?([0-9]{1,7})([.,]0*)?|([0-9]\.[0-9]*[eE]\+0[0-6])")
COLUMNS_HINT = "--classes reads a column of labels, and --numbers picks the columns of numbers"

_composed = partial(unicodedata.normalize, "NFC")


def _texts(path: str, skipped: int) -> Iterator[tuple[int, str]]:
    """Runs of whole lines after the first `skipped`, each with the number of its first line."""
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        line = 1
        while text := file.read(PIECE_BYTES if line > skipped else 0) + file.readline(MAX_LINE_CHARACTERS):
            if len(text) - text.rfind("\n") > MAX_LINE_CHARACTERS:
                raise line_error(path, line + text.count("\n"), f"is longer than {MAX_LINE_CHARACTERS:,} characters")
            if line > skipped:
                yield line, text
            line += text.count("\n")


def _spans(columns: Sequence[int]) -> str:
    runs = [[column for _, column in run] for _, run in groupby(enumerate(columns), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _is_heading(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return True
    return False


def _class_number(label: str) -> int | None:
    """For 3, 3.0 or, as NumPy saves it, 3.000e+00."""
    match = CLASS_NUMBER.fullmatch(label)
    number = float(match[1] or match[3]) if match else 0.5
    return int(number) if number.is_integer() else None


class TableContents(Contents):
    format = "table"

    def __init__(self, path: str, options: argparse.Namespace) -> None:
        super().__init__(path)
        self._dtype = np.dtype(options.precision or np.float32)
        self._first = self._first_row(options)
        self._cells = self._first.cells
        self._has_header = options.header
        numbers = {name: self._columns("--numbers", text) for name, text in options.numbers}
        self._labels = {name: self._column("--classes", text) for name, text in options.classes}
        self._key = [self._column("--sequence", options.sequence)] if options.sequence else []
        self._blank: list[int] = []
        self._hint = "" if numbers else f"; {COLUMNS_HINT}"
        if not numbers:
            numbers = self._other_columns()
        names = [name for name, _ in [*(options.numbers or numbers.items()), *options.classes]]
        if len(set(names)) < len(names) or not names:
            raise ValueError(f"a table needs one or more streams with different names, not {names}")
        self._groups, numeric = list(numbers.values()), {*chain(*numbers.values())}
        if shared := numeric & {*self._labels.values(), *self._key}:
            raise ValueError(f"{path}: column {min(shared)} cannot be in --numbers and also hold labels or keys")
        headings = [self._cells[column] for column in numeric]
        self._has_header |= any(headings) and all(map(_is_heading, headings))
        if self._has_header:
            self.notes.append(f"Line {self._first.line} is read as the header.")
        for name, columns in numbers.items():
            self.streams.append(stream(name, False, len(columns), self._dtype))
            self.notes.append(f"{name!r} holds column{'s' * (len(columns) > 1)} {_spans(columns)}.")
        self._number_classes(dict(options.class_list), dict(options.dim))

    def _first_row(self, options: argparse.Namespace) -> TableReader:
        point = options.decimal_point
        for line, text in _texts(self.path, options.skip_lines):
            if found := re.search(r"^.*[^\n \t\x1a,;|].*", text, re.MULTILINE):
                bare = re.sub(r'"[^"]*"', "x", found[0]).strip()
                delimiter = options.delimiter or next((mark for mark in "\t;,|" if mark in bare and mark != point), " ")
                if delimiter == point:
                    raise ValueError(f"{delimiter!r} cannot be both the delimiter and the decimal point")
                dialect = Dialect(delimiter.strip(" ") or None, point, *HINTS)
                if reader := TableReader.at_first_row(self.path, dialect, text, line):
                    return reader
        raise ValueError(f"{self.path}: holds no rows")

    def _columns(self, option: str, text: str) -> list[int]:
        """Numbers from 0, headings, and spans of either, parted by commas."""
        if text in self._cells and not text.isdecimal():
            return [self._column(option, text)]
        columns: list[int] = []
        for part in map(str.strip, text.split(",")):
            ends = [part] if part in self._cells else part.split("-", 1)
            first, last = self._column(option, ends[0]), self._column(option, ends[-1] or str(len(self._cells) - 1))
            if last < first:
                raise ValueError(f"{option}: {part!r} ends before it starts")
            columns += range(first, last + 1)
        return columns

    def _column(self, option: str, text: str) -> int:
        if text == "last" and text not in self._cells:
            return len(self._cells) - 1
        if text.isdecimal():
            if int(text) >= len(self._cells):
                raise self._first.error(f"has {len(self._cells)} columns, counted from 0; {option} asks for {text}")
            return int(text)
        found = [number for number, cell in enumerate(self._cells) if cell == text] or [
            number for number, cell in enumerate(self._cells) if cell.casefold() == text.casefold()
        ]
        if not found:
            hint = suggestion(text, self._cells)
            hint += "" if hint.endswith("?") else "; --skip-lines passes over a title"
            raise self._first.error(f"has no column {text!r} for {option}; {hint}")
        if len(found) > 1:
            raise self._first.error(f"has several columns called {text!r}; give {option} a number")
        self._has_header = True
        return found[0]

    def _other_columns(self) -> dict[str, list[int]]:
        taken = {*self._labels.values(), *self._key}
        others = [each for each in range(len(self._cells)) if each not in taken]
        # Spreadsheets end rows with delimiters. Such columns must stay empty.
        last = max((number for number, cell in enumerate(self._cells) if cell), default=0)
        columns, self._blank = [each for each in others if each <= last], [each for each in others if each > last]
        if empty := [column for column in columns if not self._cells[column]]:
            raise self._first.error(f"column {empty[0]} is empty; if it is a row index, leave it out of --numbers")
        return {"features": columns} if columns else {}

    def _number_classes(self, lists: dict[str, str], dims: dict[str, int]) -> None:
        """Without a list, that takes a pass over the labels."""
        self.check_names("--class-list", lists, list(self._labels), "--classes stream")
        self.check_names("--dim", dims, list(self._labels), "--classes stream")
        found: dict[str, set[str]] = {name: set() for name in self._labels if name not in lists}
        for table in self._tables([], [self._labels[name] for name in found]) if found else ():
            if len(table.faults) > MAX_FAULTS:
                break
            for (name, labels), column in zip(found.items(), table.labels, strict=True):
                labels.update(_composed(column.words[code]) for code in np.flatnonzero(np.bincount(column.codes)))
                if len(labels) > MAX_CLASSES:
                    raise ValueError(f"{self.path}: {name!r} has more than {MAX_CLASSES:,} classes")
        self._lists = lists
        self._classes = {
            name: {_composed(label): number for label, number in read_names(path).items()}
            for name, path in lists.items()
        }
        for name, labels in found.items():
            numbers = {label: _class_number(label) for label in labels - {""}}
            self._classes[name] = {label: number for label, number in numbers.items() if number is not None}
            if len(self._classes[name]) < len(numbers):
                listed = self.class_lists[name] = sorted(numbers)
                self._classes[name] = {label: number for number, label in enumerate(listed)}
                shown = ", ".join(map(excerpt, listed[:10])) + ", ..." * (len(listed) > 10)
                self.notes.append(f"The classes of {name!r}, from 0: {shown}.")
                if len({label.casefold() for label in listed}) < len(listed):
                    self.notes.append("Some of them differ only in letter case.")
            elif name not in dims:
                self.notes.append(f"The dimension of {name!r} is its largest label plus 1; --dim {name}=N states it.")
        for name in self._labels:
            count = max(self._classes[name].values(), default=0) + 1
            if dims.get(name, count) < count:
                raise ValueError(f"--dim: {name!r} needs a dimension of at least {count}, not {dims[name]}")
            self.streams.append(stream(name, True, dims.get(name, count), self._dtype))

    def _tables(self, groups: list[list[int]], words: list[int]) -> Iterator[Table]:
        texts = _texts(self.path, self._first.line - (not self._has_header))
        return in_order(lambda run: self._first.read(run[1], run[0], groups, words, self._dtype, MAX_FAULTS + 1), texts)

    def text_layout(self) -> tuple[bool, int | None]:
        return bool(self._key), None

    def pieces(self) -> Iterator[Piece]:
        held: list[list[np.ndarray]] = []  # of the last sequence, which the next rows may continue
        last_key, is_empty = None, True
        for table in self._tables(self._groups, [*self._labels.values(), *self._blank, *self._key]):
            if is_empty and table.faults and not len(table.lines):
                table.faults[0] = table.faults[0][0], table.faults[0][1] + self._hint
            arrays, faults = self._arrays(table)
            is_empty &= not faults and not len(table.lines)
            yield from [only_faults(faults)] if faults else []
            if len(table.lines) and not self._key:
                yield self._piece(arrays, None)
            elif len(table.lines):
                keys, words = table.labels[-1]
                starts = np.flatnonzero(np.diff(keys, prepend=keys[0] - (words[keys[0]] != last_key)))
                if len(starts):
                    before = sum(len(each[0]) for each in held)
                    held.append([array[: starts[-1]] for array in arrays])
                    if before + starts[-1]:
                        yield self._piece(_stacked(held), np.unique(np.append(0, before + starts)))
                    held, arrays = [], [array[starts[-1] :] for array in arrays]
                held.append(arrays)
                last_key = words[keys[-1]]
        if is_empty:
            raise ValueError(f"{self.path}: holds no rows after line {self._first.line}, which is no data")
        if held:
            arrays = _stacked(held)
            yield self._piece(arrays, np.array([0, len(arrays[0])]))

    def _arrays(self, table: Table) -> tuple[list[np.ndarray], list[ValueError]]:
        """For each stream, its samples or their classes."""
        arrays, faults = list(table.numbers), list(table.faults)
        for (name, column), (codes, words) in zip(self._labels.items(), table.labels, strict=False):
            arrays.append(np.array([self._classes[name].get(_composed(word), -1) for word in words], np.int32)[codes])
            for row in np.flatnonzero(arrays[-1] < 0):
                label = words[codes[row]]
                unlisted = f"the label {excerpt(label)} is not in {self._lists.get(name, 'the first reading')}"
                faults.append((table.lines[row], unlisted if label else f"column {column} holds no label"))
        for column, (codes, words) in zip(self._blank, table.labels[len(self._labels) :], strict=False):
            filled = table.lines[np.array(words, object)[codes] != ""]
            faults += [(line, f"column {column} is empty in the first row, not here") for line in filled]
        return arrays, [line_error(self.path, *fault) for fault in sorted(faults)]

    def _piece(self, arrays: list[np.ndarray], starts: np.ndarray | None) -> Piece:
        count = len(arrays[0])
        columns = [
            Column(SparseRows(np.arange(count + 1), array, np.ones(count, self._dtype), each.dim), starts)
            if each.is_sparse
            else Column(array, starts)
            for each, array in zip(self.streams, arrays, strict=True)
        ]
        return Piece(columns, np.ones(count, np.int64) if starts is None else np.diff(starts))


def _stacked(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(own) for own in zip(*parts, strict=True)]
