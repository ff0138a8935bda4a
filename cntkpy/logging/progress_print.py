"""CNTK's log lines, which users' scripts parse."""

import os
import time
from math import inf, prod
from typing import Any

from cntkpy.logging.progress_writer import ProgressWriter, Span, Tally, mean_over
from cntkpy.logging.progress_writer import TrainingSummaryProgressCallback as TrainingSummaryProgressCallback
from cntkpy.logging.tensorboard import TensorBoardProgressWriter as TensorBoardProgressWriter

_TABLE_HEAD = (
    " average      since    average      since      examples\n"
    "    loss       last     metric       last              \n"
    " ------------------------------------------------------"
)
_HEARTBEAT_SECONDS = 10
_NOMINAL_EPOCHS = 300


def _table_cells(total: Span | None, samples: Span) -> str:
    return (
        " " * 22 if total is None else f" {mean_over(total[1], samples[1]):8.3g}   {mean_over(total, samples):8.3g}  "
    )


class ProgressPrinter(ProgressWriter):
    """Prints the loss and the metric every `freq` minibatches and at the end of each epoch.

    A `freq` of 0 prints a table, at doubling gaps. With `log_to_file`, the lines go to that file, whose name gets
    ``rank<rank>`` appended if a rank is given. `gen_heartbeat` prints a sign of life every ten seconds.

    Give it to a Trainer; or feed it yourself with `update` or `update_with_trainer`, and `epoch_summary`.

    >>> x, w = C.input_variable(1), C.parameter(1)
    >>> trainer = C.Trainer(None, C.squared_error(x, w), C.sgd([w], 0.1), C.logging.ProgressPrinter(1))
    >>> _ = trainer.train_minibatch([[2]])
    Learning rate per minibatch: 0.1
     Minibatch[   1-   1]: loss = 4.000000 * 1, metric = 0.00% * 1;
    """

    def __init__(
        self,
        freq: int | None = None,
        first: int = 0,
        tag: str = "",
        log_to_file: str | os.PathLike[str] | None = None,
        rank: int | None = None,
        gen_heartbeat: bool = False,
        num_epochs: int | None = None,
        test_freq: int | None = None,
        test_first: int = 0,
        metric_is_pct: bool = True,
        distributed_freq: int | None = None,
        distributed_first: int = 0,
    ) -> None:
        super().__init__(freq, first, test_freq, test_first, distributed_freq, distributed_first)
        self.freq, self.first, self.test_freq = self._training_tally.frequency, first, self._test_tally.frequency
        self.num_epochs, self.metric_is_pct, self.gen_heartbeat = num_epochs, metric_is_pct, gen_heartbeat
        self.tag, self.log_to_file = f"[{tag}] " if tag else "", log_to_file
        self._fed = Tally(freq, first)  # by `update`, apart from what a Trainer reports
        self._last_heartbeat = -inf
        self.logfilename = None
        if log_to_file is not None:
            self.logfilename = os.fspath(log_to_file) + ("" if rank is None else f"rank{rank}")
            print(f"Redirecting log to file {self.logfilename}")
            epochs = _NOMINAL_EPOCHS if num_epochs is None else num_epochs
            totals = (f"CNTKCommandTrainInfo: {name} : {epochs}" for name in ("train", "CNTKNoMoreCommands_Total"))
            with open(self.logfilename, "w", encoding="utf-8") as file:
                print(self.logfilename, *totals, "CNTKCommandTrainBegin: train", sep="\n", file=file)
        if freq == 0:
            self._print(_TABLE_HEAD)

    def _print(self, message: str) -> None:
        if self.logfilename is None:
            print(message, flush=True)
            return
        with open(self.logfilename, "a", encoding="utf-8") as file:
            print(message, file=file)

    def log(self, message: str) -> None:
        """Print a line, or add it to the file."""
        self._print(message)

    def end_progress_print(self, msg: str = "") -> None:
        """Mark the end of training; in a log file, with a last message."""
        self._print("CNTKCommandTrainEnd: train" + (f"\n{msg}" if msg and self.logfilename else ""))

    def write(self, key: str, value: float) -> None:
        self._print(f"{key}: {value}")

    def _figures(self, loss: Span | float | None, metric: Span | float | None, samples: float) -> str:
        figures = [] if loss is None else [f"loss = {mean_over(loss, samples):0.6f}"]
        if metric is not None:
            mean = mean_over(metric, samples)
            figures.append(f"metric = {mean * 100:0.2f}%" if self.metric_is_pct else f"metric = {mean:0.6f}")
        return ", ".join(f"{figure} * {samples}" for figure in figures)

    def _print_update(self, kind: str, samples: Span, updates: Span, loss: Span | None, metric: Span | None) -> None:
        if (self.test_freq if kind else self.freq) == 0:
            self._print(f"{_table_cells(loss, samples)}{_table_cells(metric, samples)}  {samples[1]:10d}")
        else:
            figures = self._figures(loss, metric, samples[1] - samples[0])
            self._print(f" {kind}Minibatch[{updates[0] + 1:4d}-{updates[1]:4d}]: {figures};")

    def on_write_training_update(
        self, samples: Span, updates: Span, aggregate_loss: Span, aggregate_metric: Span | None
    ) -> None:
        self._print_update("", samples, updates, aggregate_loss, aggregate_metric)

    def on_write_test_update(self, samples: Span, updates: Span, aggregate_metric: Span) -> None:
        self._print_update("Evaluation ", samples, updates, None, aggregate_metric)

    def on_write_distributed_sync_update(self, samples: Span, updates: Span, aggregate_metric: Span) -> None:
        syncs, count = updates[1] - updates[0], samples[1] - samples[0]
        self._print(f"Distributed training: #Syncs elapsed = {syncs}, #Samples elapsed = {count}")

    def on_training_update_end(self) -> None:
        if self.gen_heartbeat and time.monotonic() > self._last_heartbeat + _HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            print("PROGRESS: 0.00%", flush=True)

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float | None,
        elapsed_milliseconds: float,
    ) -> None:
        if self.freq != 0:
            epoch = summaries if self.num_epochs is None else f"{summaries} of {self.num_epochs}"
            seconds = elapsed_milliseconds / 1000
            self._print(
                f"Finished Epoch[{epoch}]: {self.tag}{self._figures(aggregate_loss, aggregate_metric, samples)} "
                f"{seconds:0.3f}s ({mean_over(samples, seconds):5.1f} samples/s);"
            )

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: float
    ) -> None:
        figures = self._figures(None, aggregate_metric, samples)
        self._print(f"Finished Evaluation [{summaries}]: Minibatch[1-{updates}]: {figures};")

    def update(self, loss: float, minibatch_size: int, metric: float | None = None) -> None:
        """Count a minibatch, given its mean loss and metric.

        >>> C.logging.ProgressPrinter(1).update(0.5, 32)
         Minibatch[   1-   1]: loss = 0.500000 * 32;
        """
        if not minibatch_size:
            return
        spans = self._fed.add(minibatch_size, loss * minibatch_size, (metric or 0.0) * minibatch_size)
        self.on_training_update_end()
        if spans:
            self.on_write_training_update(spans[0], spans[1], spans[2], None if metric is None else spans[3])

    def update_with_trainer(self, trainer: Any, with_metric: bool = False) -> None:
        """`update` with the trainer's last minibatch."""
        if trainer is not None and (samples := trainer.previous_minibatch_sample_count):
            metric = trainer.previous_minibatch_evaluation_average if with_metric else None
            self.update(trainer.previous_minibatch_loss_average, samples, metric)

    def epoch_summary(self, with_metric: bool = False) -> tuple[float, float, int] | None:
        """End an epoch of `update` calls, and return as `reset_start` does. A table just runs on."""
        if self.freq == 0:
            self._fed.summaries += 1
            return None
        samples, updates, epoch, loss, metric, milliseconds = self._fed.summary()
        self.on_write_training_summary(samples, updates, epoch, loss, metric if with_metric else None, milliseconds)
        return self.reset_start()

    # What `update` has been given since the epoch's start, and since the last line.
    epochs = property(lambda self: self._fed.summaries, doc="Calls of `epoch_summary`.")
    total_updates = property(lambda self: self._fed.all_updates, doc="Calls of `update`.")
    updates_since_start = property(lambda self: self._fed.updates, doc="Calls of `update` in this epoch.")
    samples_since_start = property(lambda self: self._fed.samples, doc="In this epoch.")
    loss_since_start = property(lambda self: self._fed.loss, doc="Summed over this epoch.")
    metric_since_start = property(lambda self: self._fed.metric, doc="Summed over this epoch.")
    samples_since_last = property(lambda self: self._fed.samples - self._fed.reported[0], doc="Since the last line.")
    loss_since_last = property(lambda self: self._fed.loss - self._fed.reported[2], doc="Summed since the last line.")
    metric_since_last = property(
        lambda self: self._fed.metric - self._fed.reported[3], doc="Summed since the last line."
    )

    def avg_loss_since_start(self) -> float:
        """The mean loss given to `update` in this epoch."""
        return mean_over(self._fed.loss, self._fed.samples)

    def avg_metric_since_start(self) -> float:
        """The mean metric given to `update` in this epoch."""
        return mean_over(self._fed.metric, self._fed.samples)

    def avg_loss_since_last(self) -> float:
        """The mean loss given to `update` since its last line."""
        return mean_over(self.loss_since_last, self.samples_since_last)

    def avg_metric_since_last(self) -> float:
        """The mean metric given to `update` since its last line."""
        return mean_over(self.metric_since_last, self.samples_since_last)

    def reset_start(self) -> tuple[float, float, int]:
        """The mean loss, the mean metric and the samples since the epoch's start, which is now moved here."""
        figures = self.avg_loss_since_start(), self.avg_metric_since_start(), self._fed.samples
        # What no line has shown yet counts towards the next one.
        unreported = -self.samples_since_last, 0, -self.loss_since_last, -self.metric_since_last
        self._fed.restart()
        self._fed.reported = unreported
        return figures

    def reset_last(self) -> tuple[float, float, int]:
        """The same figures since the last line. The next line starts from here."""
        figures, fed = (self.avg_loss_since_last(), self.avg_metric_since_last(), self.samples_since_last), self._fed
        fed.reported = fed.samples, fed.reported[1], fed.loss, fed.metric
        return figures


def log_number_of_parameters(model: Any, trace_level: int = 0) -> None:
    """Print how many parameters a function has; with `trace_level`, their shapes too.

    >>> C.logging.log_number_of_parameters(C.layers.Dense(2)(C.input_variable(3)))
    Training 8 parameters in 2 parameter tensors.
    """
    shapes = [parameter.shape for parameter in model.parameters]
    is_known = all(size > 0 for shape in shapes for size in shape)
    total = sum(map(prod, shapes)) if is_known else "so far unspecified number of"
    print(f"Training {total} parameters in {len(shapes)} parameter tensors.")
    if trace_level > 0:
        print("", *(f"\t{shape}" for shape in shapes), sep="\n")
