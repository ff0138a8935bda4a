"""Joins a timeline to its corpus: picks each minibatch's sequences, keeps the right chunks loaded, and reads."""

from typing import Any

import numpy as np

from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy.io.corpus import UNLIMITED, DataError, offsets_of, whole_number
from cntkpy.io.lanes import MAX_LANES, Lanes, Pieces
from cntkpy.io.walk import POSITION, Walk, even_part, share_of

MAX_MINIBATCH_SIZE = 2**31 - 1
# With fewer, the workers' shares of a minibatch would differ too much if each kept to its own chunks.
LEAST_CHUNKS_EACH = 8

# The samples of each stream, the sequences that they are, whether a sweep ended, and the pieces if truncated.
Batch = tuple[list[Samples], np.ndarray, bool, Pieces | None]


def checked_request(size: Any, workers: Any, rank: Any) -> tuple[int, int, int]:
    size = whole_number("the minibatch size", size, 1)
    workers = whole_number("the number of partitions", workers, 1)
    rank = whole_number("the partition index", rank)
    if not rank < workers <= MAX_MINIBATCH_SIZE:
        raise ValueError(f"there is no partition {rank} among {workers}")
    return size, workers, rank


def kept_sequences(samples: Samples, kept: np.ndarray) -> Samples:
    assert samples.lengths is not None
    rows, kept_rows = samples.rows, np.repeat(kept, samples.lengths)
    if isinstance(rows, SparseRows):
        counts = np.diff(rows.indptr)
        entries = np.repeat(kept_rows, counts)
        rows = SparseRows(offsets_of(counts[kept_rows]), rows.indices[entries], rows.data[entries], rows.width)
    else:
        rows = rows[kept_rows]
    return Samples(rows, samples.shape, samples.lengths[kept])


def _renumbering(kept: np.ndarray) -> np.ndarray:
    """Each piece's number among those that are kept, or -1; then a -1 for the index -1."""
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)


class Batcher:
    """The minibatches along a timeline, up to its `limit`. An epoch is a `seek` and a limit.

    Args:
        truncation_length: Unless 0, sequences are cut into pieces of at most this many steps.
        cross_sweeps: Whether a minibatch goes on past the end of a sweep.
        together: Whether workers pass the same samples and keep their own, perhaps none, instead of each filling
            its share of the size.
    """

    def __init__(
        self,
        timeline: Walk,
        truncation_length: int = 0,
        *,
        cross_sweeps: bool = True,
        together: bool = False,
    ) -> None:
        self.timeline, self.corpus = timeline, timeline.corpus
        self._lanes = Lanes(self.timeline, truncation_length) if truncation_length else None
        self._cross_sweeps, self._together = cross_sweeps, together
        self._worker = 1, 0
        self._retain_from: float = 0
        self._renumbered: np.ndarray | None = None
        # For a `part`: whether parts go by chunk, the sequences before the last one, and its pieces' numbers.
        self._part, self._by_chunk, self._skipped = (1, 0), False, 0
        self._own_pieces: np.ndarray | None = None
        # Workers stand at different positions after the same step. So that one worker's state restores them all,
        # it holds the state from which they set out together, and the sizes asked for since as [size, times].
        self._origin: dict[str, Any] = {}
        self._requests: list[list[int]] = []
        self._is_restored = False

    def seek(self, position: int) -> None:
        """Go on from the first sequence that starts at or after `position`."""
        self.restore({POSITION: position})

    def state(self) -> dict[str, Any]:
        state = self._place()
        if self._requests:
            requests = [list(each) for each in self._requests]
            state["partitions"] = {"worker": list(self._worker), "origin": self._origin, "requests": requests}
        return state

    def restore(self, state: dict[str, Any]) -> None:
        if POSITION not in state:
            raise ValueError(f"a source's checkpoint needs the entry {POSITION!r}; this one has {list(state)}")
        self._go_to(state)
        self._worker, self._origin, self._requests = (1, 0), {}, []
        if "partitions" in state:
            partitions = state["partitions"]
            self._worker = checked_request(1, *partitions["worker"])[1:]
            self._origin = dict(partitions["origin"])
            self._requests = [[checked_request(size, 1, 0)[0], int(times)] for size, times in partitions["requests"]]
        self.timeline.become(*self._worker)
        self._is_restored = True

    def _place(self) -> dict[str, Any]:
        waiting = self._lanes.snapshot() if self._lanes else []
        return self.timeline.snapshot() | ({"lanes": waiting} if waiting else {})

    def _go_to(self, place: dict[str, Any]) -> None:
        if self._lanes:
            self._lanes.restore(place.get("lanes", []))
        elif "lanes" in place:
            raise ValueError("the checkpoint is of a source with a truncation_length, and this one has none")
        self.timeline.go_to(place)
        self._retain_from = 0

    def _become(self, workers: int, rank: int) -> None:
        if self._is_restored and self._requests and workers == self._worker[0]:
            self._go_to(self._origin)
            self.timeline.become(workers, rank)
            for size, times in self._requests:
                for _ in range(times):
                    self._pick(size, workers, rank)
        else:
            self._origin, self._requests = self._place(), []
            self.timeline.become(workers, rank)
        self._worker, self._retain_from = (workers, rank), 0

    def _pick(self, size: int, workers: int, rank: int) -> tuple[np.ndarray, bool, Pieces | None]:
        if self._lanes:
            lanes = max(size // self._lanes.length, 1)
            if not workers <= lanes <= MAX_LANES:
                raise ValueError(
                    f"{size} samples truncated to {self._lanes.length} steps make {lanes} parallel sequences; "
                    f"there must be one for each of {workers} partitions, and at most {MAX_LANES}"
                )
            return self._own_lanes(*self._lanes.advance(share_of(lanes, workers, rank), workers, rank))
        if self._by_chunk:
            sequences, sweep_end = self.timeline.take_together(size, *self._part, self._cross_sweeps)
        elif workers == 1:
            sequences, sweep_end = self.timeline.take(size, 1, 0, self._cross_sweeps)
            if self._part[0] > 1:
                own = even_part(self.corpus.sizes_of(sequences), *self._part)
                sequences, self._skipped = sequences[own], int(own.start)
        elif self._together:
            sequences, sweep_end = self.timeline.take_together(size, workers, rank, self._cross_sweeps)
        else:
            share = share_of(size, workers, rank) or 1
            sequences, sweep_end = self.timeline.take(share, workers, rank, self._cross_sweeps)
        return sequences, sweep_end, None

    def _own_lanes(self, sequences: np.ndarray, sweep_end: bool, pieces: Pieces) -> tuple[np.ndarray, bool, Pieces]:
        workers, rank = self._part
        if workers == 1 and self._own_pieces is None:
            return sequences, sweep_end, pieces
        if self._own_pieces is not None:
            pieces.continues[:] = self._own_pieces[pieces.continues]
        kept = pieces.lanes % workers == rank
        self._own_pieces = _renumbering(kept)
        return sequences[kept], sweep_end, Pieces(*(column[kept] for column in pieces))

    def _take_part(self, part: tuple[int, int]) -> None:
        self._part, self._retain_from, self._skipped = part, 0, 0
        has_enough = part[0] > 1 and self.timeline.mixed_chunks() >= LEAST_CHUNKS_EACH * part[0]
        self._by_chunk = has_enough and not self._lanes and not self.corpus.is_lazy

    def next(self, size: int, workers: int = 1, rank: int = 0, part: tuple[int, int] = (1, 0)) -> Batch | None:
        """The next minibatch, or None at the end. After an error, the source stands where it stood.

        Only with `together`, or without `cross_sweeps`, can a worker get a minibatch of no sequences.

        A `part`, of workers and a rank, instead asks for a share of the minibatch that one reader would get: perhaps
        nothing. All workers then have the same state, which suits any other number of them too.
        """
        timeline = self.timeline
        if part != self._part:
            self._take_part(part)
        if (workers, rank) != self._worker:
            self._become(workers, rank)
        self._is_restored = False
        start = timeline.position
        if size > MAX_MINIBATCH_SIZE and self._cross_sweeps and timeline.exceeds(MAX_MINIBATCH_SIZE):
            raise ValueError(f"a minibatch can have at most {MAX_MINIBATCH_SIZE} samples, not {size}")
        position, sweep_ends = start, 0
        while True:
            batch = self._next_at(position, size, workers, rank)
            if batch is None or not self.corpus.may_drop or not len(batch[1]):
                return batch
            sweep_ends += batch[2]
            batch = self._without_dropped(batch, sweep_ends > 0)
            if len(batch[1]) or (self._together and workers > 1) or part[0] > 1:
                return batch
            position = timeline.position
            if sweep_ends > workers + 1:
                raise DataError(f"{self.corpus.name}: every sequence has a fault")

    def _next_at(self, position: int, size: int, workers: int, rank: int) -> Batch | None:
        timeline, corpus = self.timeline, self.corpus
        if self._retain_from <= position < timeline.limit:
            chunks, self._retain_from = timeline.nearby_chunks(*self._part if self._by_chunk else (workers, rank))
            corpus.retain(chunks)
        cursor, waiting = timeline.cursor, self._lanes and self._lanes.snapshot()
        try:
            sequences, sweep_end, pieces = self._pick(size, workers, rank)
            if pieces is None:
                streams = corpus.read(sequences, None, position + self._skipped) if len(sequences) else []
            else:
                streams = self._read_pieces(sequences, pieces, position) if len(sequences) else []
        except BaseException:
            timeline.cursor = cursor
            if self._lanes:
                self._lanes.restore(waiting or [])
            raise
        if workers > 1:
            if not self._requests or self._requests[-1][0] != size:
                self._requests.append([size, 0])
            self._requests[-1][1] += 1
        if not streams:
            passed = timeline.position > position and (self._together or timeline.position < timeline.limit)
            passed |= self._part[0] > 1 and (timeline.position > position or bool(waiting))
            return (streams, sequences, sweep_end, pieces) if passed else None
        if corpus.is_lazy and pieces is None:
            cursor, position = timeline.cursor, timeline.position
            coming = self._pick(size, workers, rank)[0]
            timeline.cursor = cursor
            if len(coming):
                corpus.anticipate(coming, position + self._skipped)
        return streams, sequences, sweep_end, pieces

    def _read_pieces(self, sequences: np.ndarray, pieces: Pieces, position: int) -> list[Samples]:
        # Asking for all that is left of a last piece shows up a stream that is longer than the others.
        spans = pieces.spans.copy()
        spans[spans[:, 1] == pieces.sizes, 1] = UNLIMITED
        streams = self.corpus.read(sequences, spans, position)
        wanted = pieces.spans[:, 1] - pieces.spans[:, 0]
        for info, samples in zip(self.corpus.streams, streams, strict=True):
            samples.continues = pieces.continues
            wrong = samples.lengths != wanted
            if self.corpus.may_drop:
                wrong &= samples.lengths != 0
            if wrong.any():
                raise DataError(
                    f"{self.corpus.name}: truncation needs streams of equal length, but {info.name!r} differs from "
                    f"the others in sequence {sequences[wrong][0]} (counted from 0)"
                )
        return streams

    def _without_dropped(self, batch: Batch, sweep_end: bool) -> Batch:
        streams, sequences, _, pieces = batch
        kept = np.logical_and.reduce(np.array([samples.lengths for samples in streams]))
        streams = streams if kept.all() else [kept_sequences(samples, kept) for samples in streams]
        if pieces is not None:
            pieces = Pieces(*(column[kept] for column in pieces))
            if self._renumbered is not None:
                pieces.continues[:] = self._renumbered[pieces.continues]
            self._renumbered = _renumbering(kept)
            for samples in streams:
                samples.continues = pieces.continues
        return streams, sequences[kept], sweep_end, pieces
