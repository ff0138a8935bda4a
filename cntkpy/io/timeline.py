"""CNTK's order for an indexed corpus, sweep after sweep. It needs sizes and chunks, but no data."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cntkpy._core.shuffle import WindowShuffle, permutation
from cntkpy.io.corpus import UNLIMITED, Corpus, offsets_of, whole_number
from cntkpy.io.walk import POSITION, Block, Shuffling, Walk

BLOCK_SEQUENCES = 1 << 15
CHUNKS_AHEAD = 2


def _chunk_sizes(corpus: Corpus) -> np.ndarray:
    """The samples in each chunk, found without a copy of all the sizes."""
    sizes, starts = corpus.sizes, corpus.chunk_starts
    if sizes.strides == (0,):
        return np.diff(starts) * int(sizes[0])
    return np.add.reduceat(sizes, starts[:-1], dtype=np.promote_types(sizes.dtype, np.uint32)).astype(np.int64)


class _Arrangement(NamedTuple):
    """The chunks of a sweep in their order: of each, its number, first slot, first sequence and window."""

    order: np.ndarray
    slots: np.ndarray
    firsts: np.ndarray
    lows: np.ndarray
    highs: np.ndarray


def _arrange(starts: np.ndarray, chunk_sizes: np.ndarray, shuffling: Shuffling | None, sweep: int) -> _Arrangement:
    count = len(chunk_sizes)
    places = np.arange(count)
    if shuffling is None:
        return _Arrangement(places, starts, starts, places, places + 1)
    order = permutation(count, shuffling.seed + sweep)
    window = min(shuffling.window, UNLIMITED // 2)
    if shuffling.in_samples:
        before = offsets_of(chunk_sizes[order])
        lows = before.searchsorted(before[:-1] - window // 2)
        highs = np.maximum(before.searchsorted(before[:-1] + window // 2) - 1, places + 1)
    else:
        highs = np.minimum(np.maximum(places - window // 2, 0) + window, count)
        lows = np.maximum(highs - window, 0)
    return _Arrangement(order, offsets_of(starts[order + 1] - starts[order]), starts[order], lows, highs)


class _Sweep:
    def __init__(self, number: int, chunks: _Arrangement, shuffling: Shuffling | None) -> None:
        self.number, self.chunks = number, chunks
        self.shuffle = None if shuffling is None else WindowShuffle(*chunks[1:], shuffling.seed + number)


class _Slots(Block):
    """A sweep's slots from `slot` on. Blocks must be made in their order, for each goes on with the sweep's shuffle."""

    def __init__(self, sizes: np.ndarray, sweep: _Sweep, slot: int, position: int, most: int) -> None:
        self.sweep, self.slot = sweep, slot
        stop = min(slot + most, len(sizes))
        self.homes = None
        if sweep.shuffle is None:
            sequences = np.arange(slot, stop)
        else:
            sequences, self.homes = sweep.shuffle.take(stop - slot)
        own = sizes[slot:stop] if sizes.strides == (0,) else sizes[sequences]
        super().__init__(position, sequences, own, stop == len(sizes))

    def owned(self, workers: int, rank: int) -> np.ndarray:
        """Shuffled, workers take turns by chunk; otherwise by sequence, counting on across sweeps."""
        if self.homes is not None:
            return self.homes % workers == rank
        earlier = self.sweep.number * int(self.sweep.chunks.slots[-1]) % workers
        return (self.sequences + earlier) % workers == rank


class Timeline(Walk):
    """Every position can be reached without reading. `sweep_size` is the number of samples in a sweep."""

    def __init__(self, corpus: Corpus, shuffling: Shuffling | None) -> None:
        super().__init__(corpus, shuffling, len(corpus.chunk_starts) - 1)
        self._chunk_sizes = _chunk_sizes(corpus)
        self.sweep_size = int(self._chunk_sizes.sum())
        self._arrangement = _arrange(corpus.chunk_starts, self._chunk_sizes, shuffling, 0)
        self.cursor = self._first_block(0), 0

    def _first_block(self, sweep: int) -> Block:
        if self.shuffling is not None and self.chunk_count > 1:
            self._arrangement = _arrange(self.corpus.chunk_starts, self._chunk_sizes, self.shuffling, sweep)
        order = _Sweep(sweep, self._arrangement, self.shuffling)
        # A long sweep opens with an empty block, so that its chunks load while its first window is shuffled.
        most = 0 if len(self.corpus.sizes) > BLOCK_SEQUENCES else BLOCK_SEQUENCES
        return _Slots(self.corpus.sizes, order, 0, sweep * self.sweep_size, most)

    def _after(self, block: Block) -> Block:
        if block.following is None:
            assert isinstance(block, _Slots)
            if block.ends_sweep:
                block.following = self._first_block(block.sweep.number + 1)
            else:
                slot = block.slot + block.count
                block.following = _Slots(self.corpus.sizes, block.sweep, slot, block.end, BLOCK_SEQUENCES)
        return block.following

    def go_to(self, place: Mapping[str, Any]) -> None:
        position = whole_number(POSITION, place[POSITION])
        block, sweep = self.cursor[0], position // self.sweep_size
        if position < block.position or sweep != block.position // self.sweep_size:
            block = self._first_block(sweep)
        self.cursor = block, 0
        while block.end < position:
            self.cursor = (block := self._after(block)), 0
        self._settle(position)

    def mixed_chunks(self) -> float:
        window, in_samples, _ = self.shuffling or Shuffling(0)
        return min(self.chunk_count, window * self.chunk_count / self.sweep_size if in_samples else window)

    def nearby_chunks(self, workers: int, rank: int) -> tuple[np.ndarray, float]:
        block, place = self.cursor
        if place == block.count > 0:
            block, place = self._after(block), 0
        assert isinstance(block, _Slots)
        sweep, count = block.sweep.chunks, self.chunk_count
        by_chunk = workers if self.shuffling is not None else 1
        chunk = bisect_right(sweep.slots.data, block.slot + place) - 1
        low, high = int(sweep.lows[chunk]), int(sweep.highs[chunk]) + CHUNKS_AHEAD * by_chunk
        if self.shuffling is None and (block.sweep.number + 1) * self.sweep_size < self.limit:
            chunks = np.arange(low, min(high, low + count)) % count
        else:
            chunks = sweep.order[low + (rank - low) % by_chunk : high : by_chunk]
        if len(chunks) == count and (count <= CHUNKS_AHEAD + 1 or sweep.lows[-1] == 0):
            return chunks, float("inf")
        next_chunk = min(int(sweep.slots[chunk + 1]) - block.slot, block.count)
        return chunks, block.position + block.offsets[next_chunk]
