"""What the data commands need of a file, whatever its format: its streams, and its sequences a piece at a time."""

import argparse
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from cntkpy._core.cores import usable_cores
from cntkpy._formats.textfile import excerpt
from cntkpy._runtime.samples import SparseRows
from cntkpy.io.columns import Column
from cntkpy.io.prefetch import Task
from cntkpy.io.streams import StreamInformation

PIECE_BYTES = 4 << 20
MAX_FAULTS = 100_000
MOST_PIECES_AHEAD = 4


class Piece(NamedTuple):
    """Consecutive sequences: a column for each stream, and each sequence's size. Any may be missing after a fault."""

    columns: Sequence[Column]
    sizes: np.ndarray
    faults: Sequence[str] = ()


def only_faults(faults: Iterable[object]) -> Piece:
    return Piece([], np.empty(0, np.int64), [str(fault) for fault in faults])


class Contents:
    """An open file.

    Attributes:
        format: What the report calls it.
        notes: What was assumed in reading it.
        losses: What no converted file would keep.
        class_lists: For streams whose classes were numbered here, the labels in order.
    """

    format = ""

    def __init__(self, path: str) -> None:
        self.path = path
        self.streams: list[StreamInformation] = []
        self.notes: list[str] = []
        self.losses: list[str] = []
        self.class_lists: dict[str, list[str]] = {}

    def pieces(self) -> Iterator[Piece]:
        raise NotImplementedError

    def text_layout(self) -> tuple[bool, int | None]:
        """Whether some sequence has several samples, and the number of the stream that defines sizes, if one does."""
        raise NotImplementedError

    def check_names(self, option: str, given: Iterable[str], known: Sequence[str], kind: str = "stream") -> None:
        for name in given:
            if name not in known:
                raise ValueError(f"{option}: {self.path} has no {kind} {name!r}; {suggestion(name, known)}")

    def chosen(self, known: Sequence[str], options: argparse.Namespace) -> list[str]:
        self.check_names("--only", options.only, known)
        return list(dict.fromkeys(options.only or known))


def suggestion(name: str, known: Sequence[str]) -> str:
    near = get_close_matches(name, known, 1)
    return f"did you mean {near[0]!r}?" if near else f"it has {', '.join(map(excerpt, known[:20])) or 'none'}"


def stream(name: str, is_sparse: bool, dim: int, dtype: Any, sizing: bool = False) -> StreamInformation:
    return StreamInformation(name, 0, "sparse" if is_sparse else "dense", dtype, dim, sizing)


def values_of(column: Column) -> np.ndarray:
    return column.rows.data if isinstance(column.rows, SparseRows) else column.rows.reshape(-1)


def as_type(column: Column, dtype: np.dtype) -> Column:
    """Values that are too large become infinite."""
    with np.errstate(over="ignore"):
        rows = column.rows
        return column._replace(rows=rows if values_of(column).dtype == dtype else rows.astype(dtype))


def unfinite_sequences(column: Column, dim: int) -> list[int]:
    """Those that hold a NaN or an infinity."""
    places = np.flatnonzero(~np.isfinite(values_of(column)))
    rows = column.rows
    samples = rows.indptr.searchsorted(places, "right") - 1 if isinstance(rows, SparseRows) else places // dim
    return np.unique(samples if column.starts is None else column.starts.searchsorted(samples, "right") - 1).tolist()


def in_order[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with a few results computed ahead on other threads."""
    tasks = (Task(function, item) for item in items)
    ahead = deque(islice(tasks, min(usable_cores(), MOST_PIECES_AHEAD)))
    while ahead:
        ahead.extend(islice(tasks, 1))
        yield ahead.popleft().result()
