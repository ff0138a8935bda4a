"""Walking through ordered sequences: which of them make a worker's next minibatch."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cntkpy.io.corpus import Corpus, offsets_of

POSITION = "minibatchSourcePosition"
NO_SEQUENCES = np.empty(0, np.int64)


class Shuffling(NamedTuple):
    """How far sequences move: `window` counts chunks or, if `in_samples`, samples."""

    window: int
    in_samples: bool = False
    seed: int = 0


def share_of(total: int, workers: int, rank: int) -> int:
    return total // workers + (rank < total % workers)


def _offsets(sizes: np.ndarray) -> memoryview | range:
    if sizes.strides == (0,) and len(sizes):
        return range(0, (len(sizes) + 1) * sizes.item(0), sizes.item(0))
    return offsets_of(sizes).data


def even_part(sizes: np.ndarray, workers: int, rank: int) -> slice:
    """A worker's run of some sequences: near to an equal number of samples, and not empty if there are enough."""
    count = len(sizes)
    if count <= workers or sizes.max() == 1:
        return slice(-(-count * rank // workers), -(-count * (rank + 1) // workers))
    ends, ranks = np.cumsum(sizes, dtype=np.int64), np.arange(workers + 1)
    cuts = (ends - sizes / 2).searchsorted(ranks * (ends[-1] / workers))
    cuts = np.maximum.accumulate(np.minimum(cuts - ranks, count - workers)) + ranks
    return slice(cuts[rank], cuts[rank + 1])


class _Share(NamedTuple):
    """One worker's sequences in a block. Bisecting a memoryview is several times faster than a call into NumPy."""

    places: memoryview | range  # in the block, then the block's length
    sequences: np.ndarray
    offsets: memoryview | range  # its samples before each


class Block:
    """A run of sequences in their order. Each block leads on to the next, so an old cursor can walk the same way again.

    A sample moves the position on by `pace`.
    """

    def __init__(self, position: int, sequences: np.ndarray, sizes: np.ndarray, ends_sweep: bool, pace: int = 1):
        self.position, self.sequences, self.sizes, self.ends_sweep = position, sequences, sizes, ends_sweep
        self.count = len(sequences)
        offsets = _offsets(sizes)
        self.offsets = offsets if pace == 1 else _offsets(sizes * pace)
        self.end = position + self.offsets[self.count]
        self.following: Block | None = None
        self.shares = {(1, 0): _Share(range(self.count + 1), sequences, offsets)}

    def owned(self, workers: int, rank: int) -> np.ndarray:
        """Which sequences are this worker's."""
        return np.ones(self.count, bool)

    def add_share(self, workers: int, rank: int) -> _Share:
        places = np.flatnonzero(self.owned(workers, rank))
        share = _Share(np.append(places, self.count).data, self.sequences[places], offsets_of(self.sizes[places]).data)
        self.shares[workers, rank] = share
        return share


class Walk:
    """A position in an endless order of sequences, which a subclass provides in blocks.

    Attributes:
        limit: Sequences that start at or after this position are not taken.
        cursor: Where the walk stands. Assigning an earlier value goes back at no cost.
    """

    cursor: tuple[Block, int]

    def __init__(self, corpus: Corpus, shuffling: Shuffling | None, chunk_count: int) -> None:
        self.corpus, self.shuffling, self.chunk_count = corpus, shuffling, chunk_count
        self.limit: int | float = float("inf")

    @property
    def position(self) -> int:
        """The samples since the start of the first sweep."""
        block, place = self.cursor
        return block.position + block.offsets[place]

    def exceeds(self, samples: int) -> bool:
        """Whether more samples than these are known to be left."""
        return self.limit - self.position > samples

    def snapshot(self) -> dict[str, Any]:
        return {POSITION: self.position}

    def go_to(self, place: Mapping[str, Any]) -> None:
        """Move to a snapshot; from a position inside a sequence, on to the next."""
        raise NotImplementedError

    def become(self, workers: int, rank: int) -> None:
        """The calls that follow are for this worker."""

    def nearby_chunks(self, workers: int, rank: int) -> tuple[np.ndarray, float]:
        """The chunks that a worker needs here and next, and a position before which that does not change."""
        raise NotImplementedError

    def mixed_chunks(self) -> float:
        """How many chunks are shuffled together, if workers that pass the same samples can each load their own."""
        return 0

    def _after(self, block: Block) -> Block:
        raise NotImplementedError

    def _settle(self, position: int) -> None:
        block = self.cursor[0]
        self.cursor = block, bisect_left(block.offsets, position - block.position)

    def _has_no_chunk(self, workers: int, rank: int) -> bool:
        return self.shuffling is not None and rank >= self.chunk_count

    def take(self, size: int, workers: int = 1, rank: int = 0, cross_sweeps: bool = True) -> tuple[np.ndarray, bool]:
        """A worker's next sequences, while they fit in `size` samples, and whether the walk met a sweep's end.

        The first is taken however long it is. There are none at the limit, nor for a worker without a chunk.
        """
        block, place = self.cursor
        passes_others = workers > 1 and self.shuffling is not None
        if passes_others and self._has_no_chunk(workers, rank):
            return NO_SEQUENCES, False
        parts, room, sweep_end = [], size, False
        while block.position + block.offsets[place] < self.limit:
            if place == block.count:
                block, place = self._after(block), 0
            places, sequences, offsets = block.shares.get((workers, rank)) or block.add_share(workers, rank)
            first = place if workers == 1 else bisect_left(places, place)
            start, count = offsets[first], len(sequences)
            # No sequence is smaller than a sample, which bounds the search, and ends it if none is larger.
            last = first + room if 0 <= room < count - first else count
            if offsets[last] - start > room:
                last = max(bisect_right(offsets, start + room, first, last) - 1, first + (room == size))
            room -= offsets[last] - start
            place = places[last] if room > 0 or passes_others else places[last - 1] + 1
            if block.position + block.offsets[place] > self.limit:
                place = bisect_left(block.offsets, self.limit - block.position)
                last = bisect_left(places, place)
            parts.append(sequences[first:last])
            if place < block.count:
                break
            sweep_end |= block.ends_sweep
            if (room <= 0 or not cross_sweeps) if block.ends_sweep else (room <= 0 and not passes_others):
                break
        self.cursor = block, place
        return parts[0] if len(parts) == 1 else np.concatenate([NO_SEQUENCES, *parts]), sweep_end

    def take_together(self, size: int, workers: int, rank: int, cross_sweeps: bool = True) -> tuple[np.ndarray, bool]:
        """As `take`, but all workers pass the same `size` samples, and each keeps its own: perhaps none."""
        block, place = self.cursor
        _, sweep_end = self.take(size, 1, 0, cross_sweeps)
        parts = []
        while True:
            places, sequences, _ = block.shares.get((workers, rank)) or block.add_share(workers, rank)
            is_last = block is self.cursor[0]
            stop = self.cursor[1] if is_last else block.count
            parts.append(sequences[bisect_left(places, place) : bisect_left(places, stop)])
            if is_last:
                return np.concatenate(parts), sweep_end
            block, place = self._after(block), 0
