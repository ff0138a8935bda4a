"""Delimited tables of numbers, perhaps with a column of labels, as in the UCI data sets."""

import csv
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from cntkpy._formats.textfile import excerpt, line_error, read_text


class Table(NamedTuple):
    """For each row: its line in the file, the numbers in each range of columns, and the text of each label column."""

    lines: np.ndarray
    numbers: list[np.ndarray]
    labels: list[np.ndarray]


class _Rows:
    def __init__(self, path: str, delimiter: str | None, decimal_point: str) -> None:
        self.path, self.delimiter = path, delimiter
        # Swapped rather than replaced, so that a dot among decimal commas is refused and labels can be restored.
        self.swap = str.maketrans(decimal_point + ".", "." + decimal_point)
        text = read_text(path)
        lines = (text if decimal_point == "." else text.translate(self.swap)).split("\n")
        self.numbers = [number for number, line in enumerate(lines, 1) if line.lstrip(" \t" + (delimiter or ""))]
        self.texts = [lines[number - 1] for number in self.numbers]
        if not self.texts:
            raise ValueError(f"{path}: holds no rows")

    def fields(self, row: int) -> list[str]:
        text = self.texts[row] if self.delimiter else self.texts[row].replace("\t", " ").strip()
        try:
            return next(csv.reader([text], delimiter=self.delimiter or " ", skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise self.error(row, str(error)) from None

    def error(self, row: int, message: str) -> ValueError:
        if any(mark in self.texts[row] for mark in ",;|" + ("\t" if self.delimiter else "") if mark != self.delimiter):
            message += "; set customDelimiter or customDecimalPoint to what the file uses"
        return line_error(self.path, self.numbers[row], message)

    def first_fault(self, width: int, numeric: Sequence[int], dtype: DTypeLike, start: int = 0) -> ValueError:
        largest = float(np.finfo(np.float32 if dtype == np.float32 else np.float64).max)
        for row in range(start, len(self.texts)):
            fields = self.fields(row)
            if len(fields) != width:
                return self.error(row, f"has {len(fields)} columns, but line {self.numbers[0]} has {width}")
            for column in numeric:
                field = fields[column]
                try:
                    valid = field.strip().isascii() and "_" not in field and abs(float(field)) <= largest
                except ValueError:
                    valid = False
                if not valid:
                    hint = "" if row else "; if this is a header row, remove it"
                    text = excerpt(field.translate(self.swap))
                    return self.error(row, f"column {column} holds {text}, which is not a finite number{hint}")
        return ValueError(f"{self.path}: its quotes or separators cannot be read as a table")


def read_table(
    path: str,
    ranges: Sequence[range],
    label_columns: Sequence[int],
    delimiter: str | None = None,
    decimal_point: str = ".",
    dtype: DTypeLike = np.float32,
) -> Table:
    """Columns count from 0, and without a `delimiter` white space separates them. Other columns may hold anything."""
    rows = _Rows(path, delimiter, decimal_point)
    width = len(rows.fields(0))
    needed = max([*(columns.stop for columns in ranges), *(column + 1 for column in label_columns)])
    if needed > width:
        raise rows.error(0, f"has {width} columns, but {needed} are needed: {excerpt(rows.texts[0])}")
    numeric = sorted({column for columns in ranges for column in columns})
    if shared := set(numeric) & set(label_columns):
        raise ValueError(f"{path}: column {min(shared)} cannot hold both a category label and a feature")

    # One record type over all columns makes NumPy check each row's length. A range's numbers lie side by side.
    size = np.dtype(dtype).itemsize
    kinds = dict.fromkeys(range(width), np.dtype("U1")) | dict.fromkeys(label_columns, np.dtype(object))
    kinds |= dict.fromkeys(numeric, np.dtype(dtype))
    record = np.dtype([(str(column), kind) for column, kind in kinds.items()], align=True)
    try:
        records = np.loadtxt(rows.texts, record, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
    except ValueError:
        raise rows.first_fault(width, numeric, dtype) from None
    if len(records) != len(rows.texts):
        raise rows.first_fault(width, numeric, dtype)
    numbers = []
    for columns in ranges:
        first = records[str(columns.start)]
        block = np.lib.stride_tricks.as_strided(first, (len(first), len(columns)), (first.strides[0], size)).copy()
        for row in np.flatnonzero(~np.isfinite(block).all(axis=1))[:1]:
            raise rows.first_fault(width, numeric, dtype, int(row))
        numbers.append(block)
    labels = [np.array([text.strip().translate(rows.swap) for text in records[str(c)]], object) for c in label_columns]
    return Table(np.array(rows.numbers), numbers, labels)
