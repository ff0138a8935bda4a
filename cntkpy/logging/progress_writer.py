"""The bookkeeping behind progress reports: what to report, and when."""

import sys
import time
from typing import NamedTuple

Span = tuple[float, float]


class Totals(NamedTuple):
    """Since the last summary."""

    samples: int = 0
    updates: int = 0
    loss: float = 0.0
    metric: float = 0.0


class _Tally:
    def __init__(self, frequency: int | None, first: int) -> None:
        self.frequency, self.first = sys.maxsize if frequency is None else frequency, first
        self.now = self.reported = Totals()
        self.summaries = self.all_updates = 0
        self.start = time.perf_counter()

    def add(self, samples: int, loss: float, metric: float) -> list[Span] | None:
        """If a report is due: the samples, updates, loss and metric, each as its total at the last report and now."""
        now = self.now
        self.now = now = Totals(now.samples + samples, now.updates + 1, now.loss + loss, now.metric + metric)
        self.all_updates += 1
        # A frequency of 0 reports updates 1, 3, 7, 15, ...
        is_due = now.updates % self.frequency == 0 if self.frequency else now.updates & (now.updates + 1) == 0
        if not (is_due or now.updates <= self.first):
            return None
        before, self.reported = self.reported, now
        return list(zip(before, now, strict=True))

    def close(self) -> tuple[Totals, float]:
        """The totals, and the milliseconds that they took."""
        totals, start = self.now, self.start
        self.now = self.reported = Totals()
        self.summaries, self.start = self.summaries + 1, time.perf_counter()
        return totals, (self.start - start) * 1000


class ProgressWriter:
    """The base of what a Trainer reports to. Subclasses override `write` and the `on_write_` methods.

    An update is reported every `freq` minibatches and for each of the `first`; a `freq` of 0 doubles the gap each time.
    """

    def __init__(
        self,
        freq: int | None = None,
        first: int = 0,
        test_freq: int | None = None,
        test_first: int = 0,
        distributed_freq: int | None = None,
        distributed_first: int = 0,
    ) -> None:
        self._training, self._test = _Tally(freq, first), _Tally(test_freq, test_first)

    def total_training_updates(self) -> int:
        return self._training.all_updates

    def total_test_updates(self) -> int:
        return self._test.all_updates

    def update_training(self, samples: int, loss: float, metric: float) -> None:
        """Count a minibatch, with its summed loss and metric."""
        if spans := self._training.add(samples, loss, metric):
            self.on_write_training_update(*spans)
        self.on_training_update_end()

    def update_test(self, samples: int, metric: float) -> None:
        if spans := self._test.add(samples, 0.0, metric):
            self.on_write_test_update(spans[0], spans[1], spans[3])

    def summarize_training(self) -> None:
        (samples, updates, loss, metric), milliseconds = self._training.close()
        self.on_write_training_summary(samples, updates, self._training.summaries, loss, metric, milliseconds)

    def summarize_test(self) -> None:
        (samples, updates, _, metric), milliseconds = self._test.close()
        self.on_write_test_summary(samples, updates, self._test.summaries, metric, milliseconds)

    def write(self, key: str, value: float) -> None:
        """A schedule has reached a new value."""

    def on_training_update_end(self) -> None:
        """A minibatch has been trained on."""

    def on_write_training_update(
        self, samples: Span, updates: Span, aggregate_loss: Span, aggregate_metric: Span
    ) -> None:
        """Each argument is a total at the previous report and now."""

    def on_write_test_update(self, samples: Span, updates: Span, aggregate_metric: Span) -> None:
        """Each argument is a total at the previous report and now."""

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: float,
    ) -> None:
        """An epoch has ended."""

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: float
    ) -> None:
        """A test run has ended."""
