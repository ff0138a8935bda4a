"""CNTK's log lines, which users' scripts parse."""

import os
from math import prod
from typing import Any

from cntkpy.logging.progress_writer import ProgressWriter, Span

_TABLE_HEAD = (
    " average      since    average      since      examples\n"
    "    loss       last     metric       last              \n"
    " ------------------------------------------------------"
)


def _change(span: Span) -> float:
    return span[1] - span[0]


def _table_cells(total: Span, samples: Span) -> str:
    return f" {total[1] / samples[1]:8.3g}   {_change(total) / _change(samples):8.3g}  "


class ProgressPrinter(ProgressWriter):
    """Prints the loss and the metric every `freq` minibatches and at the end of each epoch.

    A `freq` of 0 prints a table, at doubling gaps. With `log_to_file`, the lines go to that file, whose name gets
    ``rank<rank>`` appended if a rank is given.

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
        self.freq, self.test_freq, self.num_epochs, self.metric_is_pct = freq, test_freq, num_epochs, metric_is_pct
        self.tag = f"[{tag}] " if tag else ""
        self.logfilename = None
        if log_to_file is not None:
            self.logfilename = os.fspath(log_to_file) + ("" if rank is None else f"rank{rank}")
            print(f"Redirecting log to file {self.logfilename}")
            with open(self.logfilename, "w", encoding="utf-8") as file:
                print(self.logfilename, file=file)
        if freq == 0:
            self.log(_TABLE_HEAD)

    def log(self, message: str) -> None:
        """Print a line, or add it to the file."""
        if self.logfilename is None:
            print(message, flush=True)
            return
        with open(self.logfilename, "a", encoding="utf-8") as file:
            print(message, file=file)

    def _metric(self, total: float, samples: float) -> str:
        mean = total / samples if samples else 0
        return f"metric = {f'{mean * 100:0.2f}%' if self.metric_is_pct else f'{mean:0.6f}'} * {samples}"

    def write(self, key: str, value: float) -> None:
        self.log(f"{key}: {value}")

    def on_write_training_update(
        self, samples: Span, updates: Span, aggregate_loss: Span, aggregate_metric: Span
    ) -> None:
        if self.freq == 0:
            self.log(
                f"{_table_cells(aggregate_loss, samples)}{_table_cells(aggregate_metric, samples)}  {samples[1]:10d}"
            )
            return
        count = _change(samples)
        loss = _change(aggregate_loss) / count
        self.log(
            f" Minibatch[{updates[0] + 1:4d}-{updates[1]:4d}]: loss = {loss:0.6f} * {count}, "
            f"{self._metric(_change(aggregate_metric), count)};"
        )

    def on_write_test_update(self, samples: Span, updates: Span, aggregate_metric: Span) -> None:
        if self.test_freq == 0:
            self.log(f"{'':22}{_table_cells(aggregate_metric, samples)}  {samples[1]:10d}")
            return
        metric = self._metric(_change(aggregate_metric), _change(samples))
        self.log(f" Evaluation Minibatch[{updates[0] + 1:4d}-{updates[1]:4d}]: {metric};")

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: float,
    ) -> None:
        if self.freq == 0:
            return
        epoch = summaries if self.num_epochs is None else f"{summaries} of {self.num_epochs}"
        seconds = elapsed_milliseconds / 1000
        self.log(
            f"Finished Epoch[{epoch}]: {self.tag}loss = {aggregate_loss / (samples or 1):0.6f} * {samples}, "
            f"{self._metric(aggregate_metric, samples)} {seconds:0.3f}s ({samples / (seconds or 1):5.1f} samples/s);"
        )

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: float
    ) -> None:
        self.log(
            f"Finished Evaluation [{summaries}]: Minibatch[1-{updates}]: {self._metric(aggregate_metric, samples)};"
        )


def log_number_of_parameters(model: Any, trace_level: int = 0) -> None:
    """Print how many parameters a function has; with `trace_level`, their shapes too.

    >>> C.logging.log_number_of_parameters(C.layers.Dense(2)(C.input_variable(3)))
    Training 8 parameters in 2 parameter tensors.
    """
    shapes = [parameter.shape for parameter in model.parameters]
    known = [shape for shape in shapes if min(shape, default=1) > 0]
    qualifier = "" if len(known) == len(shapes) else " so far"
    print(f"Training {sum(map(prod, known))} parameters{qualifier} in {len(shapes)} parameter tensors.")
    if trace_level > 0:
        print("", *(f"\t{shape}" for shape in shapes), sep="\n")
