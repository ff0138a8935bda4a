"""The workers that a launcher started, and the ParallelTrain block."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cntkpy._core.cores import launched_ranks
from cntkpy._formats.config import Config
from cntkpy._mpi import world
from cntkpy.cli.actions.values import ByEpoch, inner_block, number, one_of
from cntkpy.train import distributed


class Workers:
    def __init__(self, config: Config) -> None:
        asked = config.get("parallelTrain", launched_ranks() > 1)
        self.is_parallel = asked.is_block or asked.as_bool()
        if not self.is_parallel and launched_ranks() > 1:
            raise asked.error(f"is false, so the {launched_ranks()} processes would overwrite one another's files")
        self.group = world()
        self.rank, self.count = self.group.rank, self.group.size

    def on_first[Result](self, action: Callable[[], Result]) -> Result:
        """All wait for it, and get its result or its error."""
        return self.group.on_main("the first worker's part of a command", action)

    def summed(self, numbers: list[float]) -> list[float]:
        vector = np.array(numbers, np.float64)
        if self.count > 1:
            self.group.pool("a measurement", vector)
        return list(vector.tolist())


def _block_size(block: Config, default: int, workers: int) -> int:
    key, size = one_of(block, "blockSize", "blockSizePerWorker", "syncPeriod", "syncFrequencyInFrames")
    return (size.as_int(1) if size else default) * (1 if key == "blockSize" else workers)


class Parallelism:
    """`wrapper(epoch)` makes learners distributed. It is the same object for as long as they can stay as they are."""

    def __init__(self, sgd: Config, workers: Workers) -> None:
        block = inner_block(sgd, "ParallelTrain") if workers.is_parallel else Config.from_dict({})
        asked = block.get("parallelizationMethod", "None")
        self.method = asked.as_choice("None", "DataParallelSGD", "ModelAveragingSGD", "BlockMomentumSGD")
        self._start = block.get("parallelizationStartEpoch", 1).as_int(1) - 1
        reading = block.find("distributedMBReading")
        self.reads_shares = reading.as_bool() if reading else None
        self._wrappers: list[Any] = [None]
        own = inner_block(block, self.method)
        if self.method == "DataParallelSGD":
            bits = ByEpoch(own.get("gradientBits", 32), lambda value: min(value.as_int(1, 64), 32))
            if workers.count > 1 and (buffered := own.get("useBufferedAsyncGradientAggregation", False)).as_bool():
                raise buffered.error("is not supported unless it is false")
            by_bits = {x: partial(distributed.data_parallel_distributed_learner, num_quantization_bits=x) for x in bits}
            self._wrappers = [by_bits[count] for count in bits]
        elif self.method == "ModelAveragingSGD":
            size = _block_size(own, 40000, workers.count)
            self._wrappers = [self._filter(size, 0, False, False, 1 / workers.count)]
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
