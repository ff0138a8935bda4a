"""What training reports on the way: lines for minibatches, the progress bar and TensorBoard's charts."""

import math
import time
from collections.abc import Sequence
from typing import Any

from cntkpy._graph.variables import Parameter
from cntkpy.cli.actions.log import Log, Tally, figure
from cntkpy.cli.actions.parallel import Workers
from cntkpy.cli.actions.reading import EpochSource
from cntkpy.cli.actions.sgd import Sgd
from cntkpy.config.ndl.algebra import in_ndl_order
from cntkpy.config.network import Network, Node
from cntkpy.device import DeviceDescriptor, cpu
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE
from cntkpy.logging import TensorBoardProgressWriter


class TrainingReport:
    def __init__(self, sgd: Sgd, log: Log, workers: Workers) -> None:
        block = sgd.block
        self._sgd, self._log = sgd, log
        self._is_verbose = block.get("traceLevel", 0).as_int() > 0
        self._every = block.get("numMBsToShowResult", 10).as_int(0)
        self._first = block.get("firstMBsToShowResult", 0).as_int(0)
        self._chart_folder = "" if workers.rank else block.get("tensorBoardLogDir", "").as_path()
        self._chart_every = block.get("tensorBoardNumMBsToLogResult", self._every).as_int(0)
        self._charts: TensorBoardProgressWriter | None = None
        self._first_epoch: int | None = None

    def __enter__(self) -> None:
        if self._chart_folder:
            self._charts = TensorBoardProgressWriter(log_dir=self._chart_folder)

    def __exit__(self, *error: object) -> None:
        self._log.end_progress()
        if self._charts:
            self._charts.close()

    def trace(self, line: str) -> None:
        if self._is_verbose:
            self._log(line)

    def chart(self, prefix: str, names: Sequence[str], values: Sequence[float], step: int) -> None:
        if self._charts:
            for name, value in zip(names, values, strict=True):
                self._charts.write_value(prefix + name, value, step)

    def describe(
        self, network: Network, criteria: Sequence[Node], parameters: Sequence[Parameter], device: DeviceDescriptor
    ) -> None:
        place = "CPU" if device == cpu() else f"GPU {device.id()}"
        self._log(f"Model has {len(network.operations) or len(network.variables)} nodes. Using {place}.")
        for number, node in enumerate(criteria):
            kind = network.operations.get(node.name, (getattr(node, "op_name", ""),))[0]
            self._log(f"{'Evaluation criterion:' if number else 'Training criterion:':21} {node.name} = {kind}")
        total = sum(math.prod(x.shape) for x in parameters)
        self._log(f"Training {total} parameters in {len(parameters)} parameter tensors.")
        for x in sorted(parameters, key=lambda x: x.name.casefold()):
            self.trace(f"\tNode '{x.name}' (LearnableParameter operation) : {in_ndl_order(x.shape)}")

    def start_epoch(self, epoch: int, rate: float, momentum: float, samples: int) -> None:
        constant = -1 / math.log(momentum) if 0 < momentum < 1 else 0
        self.trace("")
        self.trace(
            f"Starting Epoch {epoch + 1}: learning rate per sample = {rate:f}  effective momentum = "
            f"{momentum**samples:f}  momentum as time constant = {constant:.1f} samples"
        )

    def start_pass(self, criteria: Sequence[Node], source: EpochSource, epoch: int, size: int, before: int) -> Tally:
        """`before` counts the minibatches of earlier epochs."""
        self._first_epoch = epoch if self._first_epoch is None else self._first_epoch
        self._source, self._epoch, self._before = source, epoch, before
        self._tally = Tally(criteria, self._every * self._is_verbose, self._first * self._is_verbose)
        self._charted = Tally(criteria, self._chart_every) if self._charts and not source.enough else None
        # CNTK gives no percentage until it has seen how long an epoch is.
        is_known = epoch > self._first_epoch or self._sgd.epoch_size != REQUEST_DATA_SIZE
        self._minibatches = source.length / source.samples_in_minibatch(size, epoch) if is_known else 0
        self._reported_at = self._drawn_at = time.perf_counter()
        self._drawn_at -= 1
        return self._tally

    def count(self, samples: int, sums: Any) -> bool:
        """Take a minibatch's sums, and say whether the epoch is worth going on with."""
        tally, now = self._tally, time.perf_counter()
        if tally.add(samples, sums):
            self._write_minibatches(now - self._reported_at)
            self._reported_at = time.perf_counter()
        if self._charted and self._charted.add(samples, sums):
            self.chart("minibatch/", tally.names, self._charted.report()[1], self._before + tally.minibatches)
        if now - self._drawn_at > 0.1:
            self._drawn_at, length, epochs = now, self._source.length, self._sgd.epochs
            done = self._epoch * length + min(self._source.position, length)
            note = f"{tally.names[0]} = {tally.means[0]:.4g}"
            self._log.show_progress(f"Epoch {self._epoch + 1} of {epochs}", done, epochs * length, note)
        return not math.isnan(tally.sums[0])

    def _write_minibatches(self, seconds: float) -> None:
        tally, share = self._tally, ""
        if self._minibatches:
            digits = max(math.ceil(math.log10(self._minibatches / (tally.minibatches - tally.reported))) - 2, 2)
            share = f", {100 * tally.minibatches / self._minibatches:.{digits}f}%"
        span = f"{tally.reported + 1:4}-{tally.minibatches:4}{share}"
        text, _, samples = tally.report()
        self._log(
            f" Epoch[{self._epoch + 1:2} of {self._sgd.epochs}]-Minibatch[{span}]: {text}; "
            f"time = {figure(seconds, 4)}s; samplesPerSecond = {samples / (seconds or 1e-9):.1f}"
        )
