"""Truncated backpropagation through time: sequences flow through parallel lanes, a few steps at a time."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cntkpy.io.walk import Walk

MAX_LANES = 1 << 20


class Pieces(NamedTuple):
    """The parts of sequences in a truncated minibatch, lane after lane. All are int64, with an entry for each piece.

    Attributes:
        lanes: The piece's lane.
        times: The step of the minibatch at which it begins.
        spans: Its first step and end step, counted within its sequence.
        continues: Which piece of the previous minibatch it carries on, or -1.
        sizes: The size of its whole sequence.
    """

    lanes: np.ndarray
    times: np.ndarray
    spans: np.ndarray
    continues: np.ndarray
    sizes: np.ndarray


@dataclass(slots=True)
class _Waiting:
    sequence: int
    size: int
    step: int
    ends_sweep: bool
    minibatch: int = -1  # the last that held a piece of it
    piece: int = -1  # its number there


class Lanes:
    """The sequences that have left the timeline but are not yet fully delivered."""

    def __init__(self, timeline: Walk, length: int) -> None:
        self._timeline, self.length = timeline, length
        self._lanes: list[deque[_Waiting]] = []
        self._backlog: deque[_Waiting] = deque()  # from lanes that a smaller minibatch has closed
        self._minibatches = 0

    def snapshot(self) -> list[list[int]]:
        """A row for each waiting sequence: its lane (-1 for none), number, next step, and whether it ends a sweep."""
        return [
            [lane, each.sequence, each.step, int(each.ends_sweep)]
            for lane, queue in enumerate([self._backlog, *self._lanes], -1)
            for each in queue
        ]

    def restore(self, rows: list[list[int]]) -> None:
        queues: dict[int, deque[_Waiting]] = {}
        for lane, sequence, step, ends_sweep in rows:
            try:
                size = self._timeline.corpus.size_of(int(sequence))
            except IndexError, OverflowError:
                size = 0
            if sequence < 0 or not 0 <= step < size:
                raise ValueError(f"the checkpoint is of other data: there is no step {step} in sequence {sequence}")
            waiting = _Waiting(int(sequence), size, int(step), bool(ends_sweep))
            queues.setdefault(int(lane), deque()).append(waiting)
        self._backlog = queues.pop(-1, deque())
        self._lanes = [queues.pop(lane, deque()) for lane in range(min(max(queues, default=-1) + 1, MAX_LANES))]
        if queues:
            raise ValueError(f"the checkpoint is damaged: there is no lane {next(iter(queues))}")

    def _fill(self, lane: deque[_Waiting], take: Callable[[], tuple[np.ndarray, bool]]) -> None:
        unread = 0
        for each in lane:
            unread += each.size - each.step
        while unread <= self.length:
            if self._backlog:
                each = self._backlog.popleft()
            else:
                sequences, ends_sweep = take()
                if not len(sequences):
                    return
                sequence = sequences.item(0)
                each = _Waiting(sequence, self._timeline.corpus.size_of(sequence), 0, ends_sweep)
            lane.append(each)
            unread += each.size - each.step

    def advance(self, count: int, workers: int, rank: int) -> tuple[np.ndarray, bool, Pieces]:
        """The next steps of `count` lanes: their sequences, whether one ended a sweep, and the pieces."""
        while len(self._lanes) > count:
            self._backlog.extendleft(reversed(self._lanes.pop()))
        self._lanes += [deque() for _ in range(count - len(self._lanes))]
        for lane in self._lanes:
            self._fill(lane, lambda: self._timeline.take(1, workers, rank))
        self._minibatches += 1
        rows: list[tuple[int, ...]] = []
        sweep_end = False
        for number, lane in enumerate(self._lanes):
            time = 0
            while lane and time < self.length:
                each = lane[0]
                steps = min(each.size - each.step, self.length - time)
                continues = each.piece if each.minibatch == self._minibatches - 1 else -1
                rows.append((each.sequence, number, time, continues, each.size, each.step, each.step + steps))
                time += steps
                each.step += steps
                each.minibatch, each.piece = self._minibatches, len(rows) - 1
                if each.step == each.size:
                    sweep_end |= lane.popleft().ends_sweep
        table = np.array(rows, np.int64).reshape(-1, 7)
        sequences, lanes, times, previous, sizes = table[:, :5].T.copy()
        return sequences, sweep_end, Pieces(lanes, times, table[:, 5:].copy(), previous, sizes)
