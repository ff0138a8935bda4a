"""Ways to add up an array over the workers: as it is, quantised, or by rows.

Each worker owns a stripe of the array. It receives that stripe from all, adds them up, and sends the sum back to all.
So a worker sends less than twice the array however many there are, and all get the same bits.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from cntkpy._core import quantize
from cntkpy._mpi.group import Group, wait_until

# A transfer yields a test for each round of messages, and is resumed once that test holds. It uses up to TAGS tags.
Transfer = Iterator[Callable[[], bool]]
TAGS = 3
_LEAST_STRIPED_BYTES = 1 << 16


def _stripes(array: np.ndarray, workers: int, unit: int = 1) -> list[np.ndarray]:
    bounds = [len(array) // unit * rank // workers * unit for rank in range(workers + 1)]
    return [array[start:stop] for start, stop in pairwise(bounds)]


def complete(transfer: Transfer) -> None:
    for is_done in transfer:
        wait_until(is_done)


class ExactSum:
    """Adds up flat arrays into `total`."""

    def __init__(self, group: Group, size: int, dtype: np.dtype) -> None:
        self._group, self.total = group, np.empty(size, dtype)
        self._totals = _stripes(self.total, group.size)
        own = self._totals[group.rank]
        self._inbox = [own, *np.empty((group.size - 2, len(own)), dtype)]

    def transfer(self, source: np.ndarray, tag: int) -> Transfer:
        group, peers, (own, *others) = self._group, self._group.peers, self._inbox
        stripes = _stripes(source, group.size)
        yield group.swap([stripes[peer] for peer in peers], self._inbox, tag)
        with np.errstate(all="ignore"):
            for part in (stripes[group.rank], *others):
                own += part
        yield group.swap([own] * len(peers), [self._totals[peer] for peer in peers], tag + 1)


class QuantizedSum:
    """Adds up `pending` into `total` in a few bits a number (Seide et al., 2014). The size is of whole blocks.

    What the bits fail to say stays behind, in `pending` and with the stripe's owner, and is sent with later sums.
    """

    def __init__(self, group: Group, size: int, dtype: np.dtype, bits: int) -> None:
        self._group, self._bits, record = group, bits, quantize.record_bytes(bits, dtype.itemsize)
        self.pending, self.total = np.zeros(size, dtype), np.empty(size, dtype)
        self._outgoing, self._incoming = np.empty((2, size // quantize.BLOCK * record), np.uint8)
        self._parts, self._sums = (_stripes(x, group.size, record) for x in (self._outgoing, self._incoming))
        self._inbox = list(np.empty((group.size - 1, len(self._parts[group.rank])), np.uint8))
        self._owed = np.zeros_like(self._own_stripe(self.pending))

    def _own_stripe(self, array: np.ndarray) -> np.ndarray:
        return _stripes(array, self._group.size, quantize.BLOCK)[self._group.rank]

    def transfer(self, tag: int) -> Transfer:
        group, peers, own = self._group, self._group.peers, self._sums[self._group.rank]
        quantize.encode(self.pending, self._outgoing, self._bits)
        yield group.swap([self._parts[peer] for peer in peers], self._inbox, tag)
        for part in (self._parts[group.rank], *self._inbox):
            quantize.decode(part, self._owed, self._bits, True)
        quantize.encode(self._owed, own, self._bits)
        yield group.swap([own] * len(peers), [self._sums[peer] for peer in peers], tag + 1)
        quantize.decode(self._incoming, self.total, self._bits, False)

    def residual(self) -> np.ndarray:
        """All that has stayed behind, on all workers together."""
        own = self.pending.copy()
        self._own_stripe(own)[:] += self._owed
        return summed(self._group, own)

    def set_residual(self, residual: np.ndarray) -> None:
        self.pending.fill(0)
        self._owed[:] = self._own_stripe(residual)


class RowSum:
    """Adds up some rows of a table. The workers swap their rows' numbers, and then add up just those that any has.

    Attributes:
        numbers: The rows of the sum, rising (int32).
        total: Their values.
    """

    def __init__(self, group: Group, height: int) -> None:
        self._group, self._inbox = group, np.empty((group.size - 1, height + 1), np.int32)

    def transfer(self, numbers: np.ndarray, rows: np.ndarray, tag: int) -> Transfer:
        """The numbers are distinct."""
        listed = np.concatenate([[len(numbers)], numbers], dtype=np.int32)
        yield self._group.swap([listed] * len(self._inbox), self._inbox, tag)
        self.numbers = np.unique(np.concatenate([each[1 : each[0] + 1] for each in (listed, *self._inbox)]))
        spread = np.zeros((len(self.numbers), rows.shape[1]), rows.dtype)
        spread[self.numbers.searchsorted(numbers)] = rows
        exact = ExactSum(self._group, spread.size, rows.dtype)
        self.total = exact.total.reshape(spread.shape)
        yield from exact.transfer(spread.reshape(-1), tag + 1)


def summed(group: Group, array: np.ndarray) -> np.ndarray:
    """The sum of all workers' arrays, as a new one."""
    if group.size == 1 or array.nbytes < _LEAST_STRIPED_BYTES:
        total = np.array(array, order="C")
        if group.size > 1:
            group.add_in_place(total.reshape(-1))
        return total
    exact = ExactSum(group, array.size, array.dtype)
    complete(exact.transfer(np.ravel(array), 0))
    return exact.total.reshape(array.shape)
