"""The bookkeeping behind progress reports: what to report, and when."""

import sys
import time
from collections.abc import Callable
from typing import Any

Span = tuple[float, float]


def mean_over(totals: Span | float, samples: Span | float) -> float:
    """A total, or its growth over a span, for each sample; 0 without samples."""
    total, count = (x[1] - x[0] if isinstance(x, tuple) else x for x in (totals, samples))
    return total / count if count > 0 else 0.0


class Tally:
    """The samples, updates, loss and metric since the last summary."""

    def __init__(self, frequency: int | None, first: int) -> None:
        self.frequency, self.first = sys.maxsize if frequency is None else frequency, first
        self.summaries = self.all_updates = 0
        self.restart()

    def restart(self) -> None:
        self.samples, self.updates, self.loss, self.metric = self.reported = 0, 0, 0.0, 0.0
        self.start = time.perf_counter()

    def add(self, samples: int, loss: float, metric: float, is_cumulative: bool = False) -> list[Span] | None:
        """If a report is due: the samples, updates, loss and metric, each as its total at the last report and now.

        A cumulative metric is no sum, but the value for all the samples so far.
        """
        self.samples += samples
        self.loss += loss
        if is_cumulative:
            self.metric, self.reported = metric * self.samples, (*self.reported[:3], metric * self.reported[0])
        else:
            self.metric += metric
        self.all_updates += 1
        self.updates = updates = self.updates + 1
        # A frequency of 0 reports updates 1, 3, 7, 15, ...
        if (updates % self.frequency and updates > self.first) if self.frequency else updates & (updates + 1):
            return None
        before, self.reported = self.reported, (self.samples, updates, self.loss, self.metric)
        return list(zip(before, self.reported, strict=True))

    def summary(self) -> tuple[int, int, int, float, float, float]:
        """The samples, the updates, the summary's number, the loss, the metric, and the milliseconds they took."""
        self.summaries += 1
        milliseconds = (time.perf_counter() - self.start) * 1000
        return self.samples, self.updates, self.summaries, self.loss, self.metric, milliseconds


class ProgressWriter:
    """The base of what a Trainer reports to. Subclasses override `write` and the `on_write_` methods.

    An update is reported every `freq` minibatches and for each of the `first`; a `freq` of 0 doubles the gap each time.

    >>> class Counter(C.logging.ProgressWriter):
    ...     def on_write_training_update(self, samples, updates, aggregate_loss, aggregate_metric):
    ...         print(samples)
    >>> x, w = C.input_variable(1), C.parameter(1)
    >>> _ = C.Trainer(None, x * w, C.sgd([w], 0.1), Counter(1)).train_minibatch([[1], [2]])
    (0, 2)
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
        self._training_tally, self._test_tally = Tally(freq, first), Tally(test_freq, test_first)
        self._sync_tally = Tally(distributed_freq, distributed_first)

    def __disown__(self) -> None:
        """Subclasses that were written for CNTK call this to keep themselves alive. Here that takes nothing."""

    def total_training_updates(self) -> int:
        """The training minibatches that it has been told of, over all summaries."""
        return self._training_tally.all_updates

    def total_test_updates(self) -> int:
        """The test minibatches that it has been told of, over all summaries."""
        return self._test_tally.all_updates

    def update_training(self, samples: int, loss: float, metric: float, is_cumulative: bool = False) -> None:
        """Count a minibatch, with its summed loss and metric."""
        if spans := self._training_tally.add(samples, loss, metric, is_cumulative):
            self.on_write_training_update(*spans)
        self.on_training_update_end()

    def update_test(self, samples: int, metric: float, is_cumulative: bool = False) -> None:
        """Count a test minibatch, and call `on_write_test_update` if that is due."""
        if spans := self._test_tally.add(samples, 0.0, metric, is_cumulative):
            self.on_write_test_update(spans[0], spans[1], spans[3])

    def update_distributed_sync(self, samples: int, has_exchanged: bool) -> None:
        """Count a minibatch of several workers, after which they may have exchanged gradients or models."""
        if not has_exchanged:
            self._sync_tally.samples += samples
        elif spans := self._sync_tally.add(samples, 0.0, 0.0):
            self.on_write_distributed_sync_update(spans[0], spans[1], spans[3])

    def summarize_training(self) -> None:
        """End an epoch: call `on_write_training_summary`, and start the totals afresh."""
        self.on_write_training_summary(*self._training_tally.summary())
        self._training_tally.restart()

    def summarize_test(self) -> None:
        """End a test: call `on_write_test_summary`, and start the totals afresh."""
        samples, updates, summaries, _, metric, milliseconds = self._test_tally.summary()
        self._test_tally.restart()
        self.on_write_test_summary(samples, updates, summaries, metric, milliseconds)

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

    def on_write_distributed_sync_update(self, samples: Span, updates: Span, aggregate_metric: Span) -> None:
        """Workers have exchanged gradients or models `distributed_freq` times. The arguments are as above."""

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


class TrainingSummaryProgressCallback(ProgressWriter):
    """Calls ``callback(epoch, summed_loss, summed_metric, samples)`` at each training summary, counting from 0.

    The Trainer or its session decides when those are; as in CNTK, `epoch_size` has no say.

    >>> x, w = C.input_variable(1), C.parameter(1, init=1)
    >>> trainer = C.Trainer(None, x * w, C.sgd([w], 0.1), C.logging.TrainingSummaryProgressCallback(2, print))
    >>> _ = trainer.train_minibatch([[1], [2]])
    >>> trainer.summarize_training_progress()
    0 3.0 0.0 2
    """

    def __init__(self, epoch_size: int, callback: Callable[[int, float, float, int], Any]) -> None:
        super().__init__()
        self._callback = callback

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: float,
    ) -> None:
        self._callback(summaries - 1, aggregate_loss, aggregate_metric, samples)
