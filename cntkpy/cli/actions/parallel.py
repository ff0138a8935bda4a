"""The workers that a launcher started, and the ParallelTrain block."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from cntkpy._core.cores import launched_ranks
from cntkpy._formats.config import Config
from cntkpy.cli.actions.sgd import ByEpoch, number, one_of
from cntkpy.train import distributed


class Workers:
    def __init__(self, config: Config) -> None:
        asked = config.get("parallelTrain", launched_ranks() > 1)
        self.is_parallel = asked.is_block or asked.as_bool()
        if not self.is_parallel and launched_ranks() > 1:
            raise asked.error(f"is false, so the {launched_ranks()} processes would overwrite one another's files")
        self._communicator = distributed.mpi_communicator()
        self.rank, self.count = self._communicator.rank(), self._communicator.num_workers()

    def wait(self) -> None:
        self._communicator.barrier()

    def on_first(self, action: Callable[[], Any]) -> None:
        """The others wait before and after."""
        self.wait()
        if not self.rank:
            action()
        self.wait()

    def summed(self, numbers: list[float]) -> list[float]:
        return numbers


def _block_size(block: Config, default: int, workers: int) -> int:
    key, size = one_of(block, "blockSize", "blockSizePerWorker", "syncPeriod", "syncFrequencyInFrames")
    return (size.as_int(1) if size else default) * (1 if key == "blockSize" else workers)


class Parallelism:
    """`wrapper(epoch)` makes learners distributed. It is the same object for as long as they can stay as they are."""

    def __init__(self, sgd: Config, workers: Workers) -> None:
        given = sgd.get("ParallelTrain", {})
        block = (given if given.is_block and workers.is_parallel else sgd.get("", {})).as_block()
        asked = block.get("parallelizationMethod", "None")
        self.method = asked.as_choice("None", "DataParallelSGD", "ModelAveragingSGD", "BlockMomentumSGD")
        self._start = block.get("parallelizationStartEpoch", 1).as_int(1) - 1
        self._wrappers: list[Any] = [None]
        own = block.get(self.method, {}).as_block()
        if self.method == "DataParallelSGD":
            bits = ByEpoch(own.get("gradientBits", 32), lambda value: min(value.as_int(1, 64), 32))
            wrap = partial(
                distributed.data_parallel_distributed_learner,
                use_async_buffered_parameter_update=own.get("useBufferedAsyncGradientAggregation", False).as_bool(),
            )
            by_bits = {count: partial(wrap, num_quantization_bits=count) for count in bits}
            self._wrappers = [by_bits[count] for count in bits]
        elif self.method == "ModelAveragingSGD":
            self._wrappers = [self._filter(_block_size(own, 40000, workers.count), 0, False, False)]
        elif self.method == "BlockMomentumSGD":
            size = _block_size(own, 120000, workers.count)
            key, value = one_of(own, "blockMomentumAsTimeConstant", "blockMomentumPerSync")
            constant = number(value, below=1 if key == "blockMomentumPerSync" else math.inf) if value else None
            if constant and key == "blockMomentumPerSync":
                constant = -size / math.log(constant)
            flags = (own.get(key, True).as_bool() for key in ("useNesterovMomentum", "resetSGDMomentum"))
            self._wrappers = [self._filter(size, constant, *flags, number(own.get("blockLearningRate", 1)))]

    @staticmethod
    def _filter(*settings: Any) -> Callable[[Any], Any]:
        return lambda learner: distributed.block_momentum_distributed_learner(learner, *settings)

    def wrapper(self, epoch: int) -> Callable[[Any], Any] | None:
        return self._wrappers[min(epoch, len(self._wrappers) - 1)] if epoch >= self._start else None
