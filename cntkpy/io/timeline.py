"""The order of sequences, sweep after sweep, and a position in it. It knows sizes and chunks, but no data."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from cntkpy._core.shuffle import WindowShuffle, permutation
from cntkpy.io.corpus import UNLIMITED, Corpus, offsets_of

BLOCK_SEQUENCES = 1 << 15
CHUNKS_AHEAD = 2
NO_SEQUENCES = np.empty(0, np.int64)


class Shuffling(NamedTuple):
    """How far sequences move: `window` counts chunks or, if `in_samples`, samples."""

    window: int
    in_samples: bool = False
    seed: int = 0


def share_of(total: int, workers: int, rank: int) -> int:
    return total // workers + (rank < total % workers)


class _Sweep:
    """One pass: the chunks in their order, a slot for each of their sequences, and the window of each chunk."""

    def __init__(self, corpus: Corpus, chunk_sizes: np.ndarray, shuffling: Shuffling | None, number: int) -> None:
        self.number = number
        count = len(chunk_sizes)
        places = np.arange(count)
        if shuffling is None:
            self.shuffle = None
            self.order, self.slots, self.lows, self.highs = places, corpus.chunk_starts, places, places + 1
            return
        self.order = permutation(count, shuffling.seed + number)
        firsts = corpus.chunk_starts[self.order]
        self.slots = offsets_of(corpus.chunk_starts[self.order + 1] - firsts)
        window = min(shuffling.window, UNLIMITED // 2)
        if shuffling.in_samples:
            before = offsets_of(chunk_sizes[self.order])
            self.lows = before.searchsorted(before[:-1] - window // 2)
            self.highs = np.maximum(before.searchsorted(before[:-1] + window // 2) - 1, places + 1)
        else:
            self.highs = np.minimum(np.maximum(places - window // 2, 0) + window, count)
            self.lows = np.maximum(self.highs - window, 0)
        self.shuffle = WindowShuffle(self.slots, firsts, self.lows, self.highs, shuffling.seed + number)


class _Share(NamedTuple):
    """One worker's sequences in a block. Bisecting a memoryview is several times faster than a call into NumPy."""

    places: memoryview | range  # in the block, then the block's length
    sequences: np.ndarray
    offsets: memoryview | range  # its samples before each


class _Block:
    """A run of a sweep's slots. Each block leads on to the next, so an old cursor can walk the same way again."""

    def __init__(self, sizes: np.ndarray, sweep: _Sweep, slot: int, position: int) -> None:
        self.sweep, self.slot, self.position = sweep, slot, position
        self.count = min(BLOCK_SEQUENCES, len(sizes) - slot)
        self.ends_sweep = slot + self.count == len(sizes)
        self.homes = None
        if sweep.shuffle is None:
            self.sequences = np.arange(slot, slot + self.count)
        else:
            self.sequences, self.homes = sweep.shuffle.take(self.count)
        self.sizes = sizes[self.sequences]
        self.offsets = offsets_of(self.sizes).data
        self.end = position + self.offsets[self.count]
        self.following: _Block | None = None
        self.shares = {(1, 0): _Share(range(self.count + 1), self.sequences, self.offsets)}

    def owned(self, workers: int, rank: int) -> np.ndarray:
        """Shuffled, workers take turns by chunk; otherwise by sequence, counting on across sweeps."""
        if self.homes is not None:
            return self.homes % workers == rank
        earlier = self.sweep.number * int(self.sweep.slots[-1]) % workers
        return (self.sequences + earlier) % workers == rank

    def add_share(self, workers: int, rank: int) -> _Share:
        places = np.flatnonzero(self.owned(workers, rank))
        share = _Share(np.append(places, self.count).data, self.sequences[places], offsets_of(self.sizes[places]).data)
        self.shares[workers, rank] = share
        return share


Cursor = tuple[_Block, int]


class Timeline:
    """Walks a corpus in CNTK's order.

    Attributes:
        sweep_size: The samples in one sweep.
        limit: Sequences that start at or after this position are not taken.
        cursor: Where the walk stands. Assigning an earlier value goes back at no cost.
    """

    def __init__(self, corpus: Corpus, shuffling: Shuffling | None) -> None:
        self.corpus, self.shuffling = corpus, shuffling
        self._chunk_sizes = np.add.reduceat(corpus.sizes, corpus.chunk_starts[:-1], dtype=np.int64)
        self.sweep_size = int(self._chunk_sizes.sum())
        self.limit: int | float = float("inf")
        self.cursor: Cursor = self._first_block(0), 0

    @property
    def position(self) -> int:
        """The samples since the start of the first sweep."""
        block, place = self.cursor
        return block.position + block.offsets[place]

    def _first_block(self, sweep: int) -> _Block:
        order = _Sweep(self.corpus, self._chunk_sizes, self.shuffling, sweep)
        return _Block(self.corpus.sizes, order, 0, sweep * self.sweep_size)

    def _after(self, block: _Block) -> _Block:
        if block.following is None:
            if block.ends_sweep:
                block.following = self._first_block(block.sweep.number + 1)
            else:
                block.following = _Block(self.corpus.sizes, block.sweep, block.slot + block.count, block.end)
        return block.following

    def seek(self, position: int) -> None:
        """Move to the first sequence that starts at or after `position`."""
        block, sweep = self.cursor[0], position // self.sweep_size
        if position < block.position or sweep != block.sweep.number:
            block = self._first_block(sweep)
        self.cursor = block, 0
        while block.end < position:
            block = self._after(block)
            self.cursor = block, 0
        self.cursor = block, bisect_left(block.offsets, position - block.position)

    def take(self, size: int, workers: int = 1, rank: int = 0, cross_sweeps: bool = True) -> tuple[np.ndarray, bool]:
        """A worker's next sequences, while they fit in `size` samples, and whether the walk met a sweep's end.

        The first is taken however long it is. There are none at the limit, nor for a worker without a chunk.
        """
        block, place = self.cursor
        passes_others = workers > 1 and self.shuffling is not None
        if passes_others and rank >= len(self._chunk_sizes):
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

    def nearby_chunks(self, workers: int, rank: int) -> tuple[np.ndarray, float]:
        """The chunks that a worker needs here and next, and a position before which that does not change."""
        block, place = self.cursor
        if place == block.count:
            block, place = self._after(block), 0
        sweep, count = block.sweep, len(self._chunk_sizes)
        by_chunk = workers if self.shuffling is not None else 1
        chunk = bisect_right(sweep.slots.data, block.slot + place) - 1
        low, high = int(sweep.lows[chunk]), int(sweep.highs[chunk]) + CHUNKS_AHEAD * by_chunk
        if self.shuffling is None and (sweep.number + 1) * self.sweep_size < self.limit:
            chunks = np.arange(low, min(high, low + count)) % count
        else:
            chunks = sweep.order[low + (rank - low) % by_chunk : high : by_chunk]
        if len(chunks) == count and (count <= CHUNKS_AHEAD + 1 or sweep.lows[-1] == 0):
            return chunks, float("inf")
        next_chunk = min(int(sweep.slots[chunk + 1]) - block.slot, block.count)
        return chunks, block.position + block.offsets[next_chunk]
