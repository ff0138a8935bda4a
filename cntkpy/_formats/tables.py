"""Delimited tables of numbers, perhaps with columns of labels, as in the UCI data sets."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from cntkpy._core.table_scan import scan_rows, split_row
from cntkpy._formats.textfile import excerpt, line_error, read_text


class Labels(NamedTuple):
    """A column of text: for each row a place in `words`, which are distinct and in order of appearance."""

    codes: np.ndarray
    words: list[str]


class Table(NamedTuple):
    """For each sound row its line in the file, its numbers and its labels; and the line and fault of each other row."""

    lines: np.ndarray
    numbers: list[np.ndarray]
    labels: list[Labels]
    faults: list[tuple[int, str]]


class Dialect(NamedTuple):
    """How a table is written. Without a `delimiter`, blanks part the columns. The hints end error messages."""

    delimiter: str | None = None
    decimal_point: str = "."
    separator_hint: str = "set customDelimiter or customDecimalPoint to what the file uses"
    header_hint: str = "if this is a header row, remove it"


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


class TableReader:
    """Reads rows that are as wide as the first, which is `row` on line number `line`. Columns count from 0."""

    def __init__(self, path: str, dialect: Dialect, row: str, line: int) -> None:
        self.path, self.dialect, self.row, self.line = path, dialect, row, line
        self._marks = ord(dialect.delimiter or "\0"), ord(dialect.decimal_point)
        if max(self._marks) > 127:
            raise ValueError(f"{path}: the delimiter and the decimal point must be ASCII characters")
        cells = split_row(_encoded(row), self._marks[0])
        if cells is None:
            raise self.error("its quotes do not pair up")
        self.cells = [*map(_decoded, cells)]

    @classmethod
    def at_first_row(cls, path: str, dialect: Dialect, text: str, line: int = 1) -> Self | None:
        """None if `text`, which starts with line number `line`, has only blank rows."""
        found = re.search(f"^.*[^\n \t\x1a{re.escape(dialect.delimiter or '')}].*", text, re.MULTILINE)
        return found and cls(path, dialect, found[0], line + text.count("\n", 0, found.start()))

    def error(self, message: str) -> ValueError:
        """A fault of the first row."""
        return line_error(self.path, self.line, self._hinted(message, self.row))

    def _hinted(self, message: str, row: str) -> str:
        delimiter = self.dialect.delimiter
        is_mixed = any(mark in row for mark in ",;|" + ("\t" if delimiter else "") if mark != delimiter)
        return f"{message}; {self.dialect.separator_hint}" if is_mixed else message

    def _describe(self, fault: Mapping[str, int], text: bytes, line: int) -> str:
        row = text[fault["offset"] : text.index(b"\n", fault["offset"])]
        cells = split_row(row, self._marks[0])
        if cells is None:
            message = "its quotes do not pair up"
        elif len(cells) != len(self.cells):
            message = f"has {len(cells)} columns, but line {self.line} has {len(self.cells)}"
        else:
            cell = excerpt(_decoded(cells[fault["column"]]))
            message = f"column {fault['column']} holds {cell}, which is not a finite number"
            message += f"; {self.dialect.header_hint}" if line == self.line else ""
        return self._hinted(message, _decoded(row))

    def read(
        self,
        text: str,
        line: int,
        groups: Sequence[Sequence[int]],
        label_columns: Sequence[int],
        dtype: DTypeLike,
        most_faults: int = 1,
    ) -> Table:
        """Whole lines, from number `line` on, with numbers in each group of columns. Others may hold anything."""
        numeric, worded = sorted({*chain(*groups)}), sorted({*label_columns})
        if (needed := max(numeric + worded) + 1) > len(self.cells):
            raise self.error(f"has {len(self.cells)} columns, but {needed} are needed: {excerpt(self.row)}")
        if shared := {*numeric} & {*worded}:
            raise ValueError(f"{self.path}: column {min(shared)} cannot hold both a category label and a feature")
        slots = np.full(len(self.cells), -1, np.int32)
        slots[numeric], slots[worded] = np.arange(len(numeric)), -2 - np.arange(len(worded))
        content = _encoded(text) + b"\n"
        room = min(content.count(b"\n"), len(content) // len(slots)) + 1
        numbers, codes = np.empty((room, len(numeric)), dtype), np.empty((room, len(worded)), np.int32)
        lines = np.empty(room, np.int64)
        count, words, faults = scan_rows(bytearray(content), *self._marks, slots, numbers, codes, lines, most_faults)
        return Table(
            lines[:count] + line,
            [numbers[:count].take(slots[[*columns]], axis=1) for columns in groups],
            [Labels(codes[:count, slot], [*map(_decoded, words[slot])]) for slot in -2 - slots[[*label_columns]]],
            [(line + fault["line"], self._describe(fault, content, line + fault["line"])) for fault in faults],
        )


def read_table(
    path: str, dialect: Dialect, groups: Sequence[Sequence[int]], label_columns: Sequence[int], dtype: DTypeLike
) -> Table:
    """A whole file, which must have no fault."""
    text = read_text(path)
    reader = TableReader.at_first_row(path, dialect, text)
    if reader is None:
        raise ValueError(f"{path}: holds no rows")
    table = reader.read(text, 1, groups, label_columns, dtype)
    if table.faults:
        raise line_error(path, *table.faults[0])
    return table
