"""Delimited tables of numbers, perhaps with a column of labels, as in the UCI data sets."""

import csv
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from cntkpy._formats.textfile import excerpt, line_error, read_text


class Table(NamedTuple):
    """For each row: its line in the file, the numbers in each range of columns, and the text of each label column."""

    lines: np.ndarray
    numbers: list[np.ndarray]
    labels: list[np.ndarray]


class Dialect(NamedTuple):
    """How a table is written. Without a `delimiter`, white space separates columns. The hints end error messages."""

    delimiter: str | None = None
    decimal_point: str = "."
    separator_hint: str = "set customDelimiter or customDecimalPoint to what the file uses"
    header_hint: str = "if this is a header row, remove it"


class Rows:
    """The rows among some lines of a file. Each must be as wide as the first row of `first`, or their own."""

    def __init__(self, path: str, text: str, dialect: Dialect, line: int = 1, first: "Rows | None" = None) -> None:
        self.path, self.dialect, self.first = path, dialect, first
        delimiter, point = dialect.delimiter, dialect.decimal_point
        # Swapped rather than replaced, so that a dot among decimal commas is refused and labels can be restored.
        self._swap = str.maketrans(point + ".", "." + point)
        self._delimiter = delimiter and delimiter.translate(self._swap)
        lines = (text if point == "." else text.translate(self._swap)).split("\n")
        blanks = " \t\x1a" + (delimiter or "")
        self.numbers = [number for number, each in enumerate(lines, line) if each.lstrip(blanks)]
        self.texts = [lines[number - line] for number in self.numbers]

    def fields(self, row: int) -> list[str]:
        """As the file has them."""
        return [field.translate(self._swap) for field in self._fields(row)]

    def _fields(self, row: int) -> list[str]:
        text = self.texts[row] if self._delimiter else self.texts[row].replace("\t", " ").strip()
        try:
            return next(csv.reader([text], delimiter=self._delimiter or " ", skipinitialspace=True, strict=True), [])
        except csv.Error as error:
            raise self.error(row, str(error)) from None

    def error(self, row: int, message: str) -> ValueError:
        marks = ",;|" + ("\t" if self._delimiter else "")
        if any(mark in self.texts[row] for mark in marks if mark != self._delimiter):
            message += f"; {self.dialect.separator_hint}"
        return line_error(self.path, self.numbers[row], message)

    def faults(self, numeric: Sequence[int], dtype: DTypeLike, start: int = 0) -> Iterator[ValueError]:
        """The first fault of each row from `start` on."""
        first, largest = self.first or self, float(np.finfo(np.float32 if dtype == np.float32 else np.float64).max)
        width = len(first._fields(0))
        for row in range(start, len(self.texts)):
            try:
                fields = self._fields(row)
            except ValueError as error:
                yield error
                continue
            if len(fields) != width:
                yield self.error(row, f"has {len(fields)} columns, but line {first.numbers[0]} has {width}")
            elif (column := next((c for c in numeric if not is_number(fields[c], largest)), None)) is not None:
                hint = f"; {self.dialect.header_hint}" if self.numbers[row] == first.numbers[0] else ""
                text = excerpt(fields[column].translate(self._swap))
                yield self.error(row, f"column {column} holds {text}, which is not a finite number{hint}")

    def table(self, ranges: Sequence[range], label_columns: Sequence[int], dtype: DTypeLike) -> Table:
        """Columns count from 0. Those that are not asked for may hold anything."""
        first = self.first or self
        width = len(first._fields(0))
        needed = max([*(columns.stop for columns in ranges), *(column + 1 for column in label_columns)])
        if needed > width:
            raise first.error(0, f"has {width} columns, but {needed} are needed: {excerpt(first.texts[0])}")
        numeric = sorted({column for columns in ranges for column in columns})
        if shared := set(numeric) & set(label_columns):
            raise ValueError(f"{self.path}: column {min(shared)} cannot hold both a category label and a feature")
        unreadable = ValueError(f"{self.path}: its quotes or separators cannot be read as a table")

        # One record type over all columns makes NumPy check each row's length. A range's numbers lie side by side.
        size = np.dtype(dtype).itemsize
        kinds = dict.fromkeys(range(width), np.dtype("U1")) | dict.fromkeys(label_columns, np.dtype(object))
        kinds |= dict.fromkeys(numeric, np.dtype(dtype))
        record = np.dtype([(str(column), kind) for column, kind in kinds.items()], align=True)
        try:
            records = np.loadtxt(self.texts, record, comments=None, delimiter=self._delimiter, quotechar='"', ndmin=1)
        except ValueError:
            raise next(self.faults(numeric, dtype), unreadable) from None
        if len(records) != len(self.texts):
            raise next(self.faults(numeric, dtype), unreadable)
        numbers = []
        for columns in ranges:
            own = records[str(columns.start)]
            block = np.lib.stride_tricks.as_strided(own, (len(own), len(columns)), (own.strides[0], size)).copy()
            for row in np.flatnonzero(~np.isfinite(block).all(axis=1))[:1]:
                raise next(self.faults(numeric, dtype, int(row)), unreadable)
            numbers.append(block)
        return Table(np.array(self.numbers), numbers, [self._labels(records[str(c)].tolist()) for c in label_columns])

    def _labels(self, texts: list[str]) -> np.ndarray:
        cleaned = {text: text.strip().translate(self._swap) for text in set(texts)}
        return np.array([*map(cleaned.__getitem__, texts)], object)


def is_number(field: str, largest: float = np.inf) -> bool:
    try:
        return field.strip().isascii() and "_" not in field and abs(float(field)) <= largest
    except ValueError:
        return False


def read_table(
    path: str,
    ranges: Sequence[range],
    label_columns: Sequence[int],
    delimiter: str | None = None,
    decimal_point: str = ".",
    dtype: DTypeLike = np.float32,
) -> Table:
    """A whole file; see `Rows.table`."""
    rows = Rows(path, read_text(path), Dialect(delimiter, decimal_point))
    if not rows.texts:
        raise ValueError(f"{path}: holds no rows")
    return rows.table(ranges, label_columns, dtype)
