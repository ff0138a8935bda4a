"""One step's gradients on their way: packed into a few buffers, each of which sets out as soon as it is full."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import numpy as np

from cntkpy._core.quantize import BLOCK
from cntkpy._mpi.group import Group, wait_until
from cntkpy._mpi.sums import TAGS, ExactSum, QuantizedSum, RowSum, Transfer

EXACT = 32
LEAST_BUFFER_BYTES = 1 << 20
BUFFERS = 16  # about, for a model that is too large for that many of the least size
POLL_SECONDS = 2e-4


class Entry(NamedTuple):
    """A gradient. Unless `height` is 0, it is a table of that many rows, of which a step touches few."""

    size: int
    dtype: np.dtype
    bits: int
    height: int = 0


class _Buffer:
    """Gradients that travel together. `places` has the slice of each."""

    def __init__(self, group: Group, entries: Mapping[int, Entry], bits: int, borrows: bool = False) -> None:
        # Gradients differ in scale, so no two share a block.
        self.places, size, unit = {}, 0, 1 if bits == EXACT else BLOCK
        for key, entry in entries.items():
            self.places[key] = slice(size, size + entry.size)
            size += -(-entry.size // unit) * unit
        dtype = entry.dtype
        self.sum = ExactSum(group, size, dtype) if bits == EXACT else QuantizedSum(group, size, dtype, bits)
        self._borrows = borrows
        self._source, self._missing = np.zeros(size * (bits == EXACT), dtype), len(entries)

    def put(self, key: int, tag: int, gradient: np.ndarray | None = None) -> Transfer | None:
        source, place = self._source, self.places[key]
        if isinstance(self.sum, QuantizedSum):
            if gradient is not None:
                with np.errstate(all="ignore"):
                    self.sum.pending[place] += gradient.reshape(-1)
        elif not self._borrows:
            source[place] = 0 if gradient is None else gradient.reshape(-1)
        elif gradient is not None:
            source = gradient.reshape(-1)
        self._missing = (self._missing - 1) % len(self.places)
        if self._missing:
            return None
        return self.sum.transfer(tag) if isinstance(self.sum, QuantizedSum) else self.sum.transfer(source, tag)


class _Table:
    def __init__(self, group: Group, entry: Entry) -> None:
        self.sum = RowSum(group, entry.height)
        self._nothing = np.zeros(0, np.int64), np.zeros((0, entry.size // entry.height), entry.dtype)

    def put(self, key: int, tag: int, *listed: np.ndarray) -> Transfer:
        numbers, rows = listed or self._nothing
        return self.sum.transfer(numbers[numbers >= 0], rows[numbers >= 0], tag)


def large_bytes(entries: Mapping[int, Entry]) -> int:
    """The size at which a buffer is full. A gradient as large as that has one to itself."""
    return max(LEAST_BUFFER_BYTES, sum(x.size * x.dtype.itemsize for x in entries.values() if not x.height) // BUFFERS)


def is_borrowed(entry: Entry, large: int) -> bool:
    """Whether a gradient is sent from where it lies, and so must stay there until `finish`."""
    return entry.bits == EXACT and not entry.height and entry.size * entry.dtype.itemsize >= large


class Exchange:
    """All workers give the same entries, in the order in which a backward pass produces them.

    In each step a worker calls `offer` for each of them, in any order, and then `finish`.
    """

    def __init__(self, group: Group, entries: Mapping[int, Entry]) -> None:
        self._group, self.entries, large = group, dict(entries), large_bytes(entries)
        self._carriers: dict[int, tuple[_Buffer | _Table, int]] = {}
        self._buffers: list[_Buffer] = []
        self._tags = count(TAGS, TAGS)
        filling: dict[tuple[np.dtype, int], dict[int, Entry]] = {}
        for key, entry in entries.items():
            if entry.height:
                self._add(_Table(group, entry), [key])
            elif is_borrowed(entry, large):
                self._add(_Buffer(group, {key: entry}, EXACT, True), [key])
            else:
                # Less than a block would gain nothing by being quantised.
                kind = entry.dtype, entry.bits if entry.size >= BLOCK else EXACT
                (members := filling.setdefault(kind, {}))[key] = entry
                if sum(each.size for each in members.values()) * entry.dtype.itemsize >= large:
                    self._add(_Buffer(group, filling.pop(kind), kind[1]), list(members))
        for (_, bits), members in filling.items():
            self._add(_Buffer(group, members, bits), list(members))
        self._under_way: dict[Transfer, Callable[[], bool]] = {}
        self._lock = threading.Lock()
        self._poller: threading.Thread | None = None

    def _add(self, carrier: _Buffer | _Table, keys: Sequence[int]) -> None:
        tag = next(self._tags)
        self._carriers.update(dict.fromkeys(keys, (carrier, tag)))
        self._buffers += [carrier] if isinstance(carrier, _Buffer) else []

    def offer(self, key: int, *arrays: np.ndarray) -> None:
        """A gradient; for a table, row numbers (negative for none) and rows; or nothing, for zeros."""
        carrier, tag = self._carriers[key]
        if transfer := carrier.put(key, tag, *arrays):
            with self._lock:
                self._under_way[transfer] = next(transfer)
        # MPI moves data only while it is called. On one host the moving is work for these same cores, and can wait.
        if not self._advance() and self._group.needs_polling and self._poller is None:
            self._poller = threading.Thread(target=self._poll, name="cntkpy-exchange", daemon=True)
            with suppress(RuntimeError):  # no thread is to be had, as at exit
                self._poller.start()

    def _advance(self) -> bool:
        with self._lock:
            for transfer, is_done in list(self._under_way.items()):
                while is_done():
                    if (following := next(transfer, None)) is None:
                        del self._under_way[transfer]
                        break
                    is_done = self._under_way[transfer] = following
            return not self._under_way

    def _poll(self) -> None:
        with self._group.unbroken():
            while self._poller is threading.current_thread():
                self._advance()
                time.sleep(POLL_SECONDS)

    def finish(self) -> None:
        self._poller = None
        wait_until(self._advance)

    def total(self, key: int) -> np.ndarray:
        """Where the sum of a gradient is after each `finish`, flat."""
        buffer = self._carriers[key][0]
        assert isinstance(buffer, _Buffer)
        return buffer.sum.total[buffer.places[key]]

    def rows(self, key: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and values of the rows in a table's last sum."""
        table = self._carriers[key][0]
        assert isinstance(table, _Table)
        return table.sum.numbers, table.sum.total

    def residuals(self) -> dict[int, np.ndarray]:
        """What quantisation has held back of each gradient, on all workers together."""
        found = {}
        for buffer in self._buffers:
            if isinstance(buffer.sum, QuantizedSum):
                residual = buffer.sum.residual()
                found.update({key: residual[place] for key, place in buffer.places.items()})
        return found

    def set_residuals(self, residuals: Mapping[int, np.ndarray]) -> None:
        for buffer in self._buffers:
            if isinstance(buffer.sum, QuantizedSum):
                residual = np.zeros_like(buffer.sum.total)
                for key, place in buffer.places.items():
                    residual[place] = residuals.get(key, 0)
                buffer.sum.set_residual(residual)
