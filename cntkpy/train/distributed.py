"""Learners that act for all the workers of a job. `teamwork` has the step in which a Trainer uses them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntkpy._mpi import world
from cntkpy._mpi.exchange import EXACT
from cntkpy._mpi.sums import summed
from cntkpy.io.corpus import whole_number
from cntkpy.learners import Learner
from cntkpy.learners.learner import gradient_array
from cntkpy.train.communicator import Communicator, WorkerDescriptor, mpi_communicator

__all__ = [
    "Communicator",
    "DistributedLearner",
    "WorkerDescriptor",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "mpi_communicator",
]


def local_state(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    """The local learner's part of any learner's checkpoint."""
    base = checkpoint["base"] if "localTotalNumSamplesSeen" in checkpoint else checkpoint
    return base.get("localLearners", base)


@Learner.register
class DistributedLearner:
    """A learner on behalf of all workers. Whatever it does not define is the local learner's."""

    def __init__(self, learner: Learner, distributed_after: int = 0, bits: int = EXACT) -> None:
        if not isinstance(learner, Learner) or isinstance(learner, DistributedLearner):
            raise TypeError(f"a distributed learner wraps a local learner; got {learner!r}")
        self._learner, self._group, self.bits = learner, world(), bits
        self.distributed_after = whole_number("distributed_after", distributed_after)
        self._is_aligned = self._is_metric_aggregator = False

    def __getattr__(self, name: str) -> Any:
        if name == "_learner":
            raise AttributeError(name)
        return getattr(self._learner, name)

    def communicator(self) -> Communicator:
        """The workers that it trains with."""
        return Communicator()

    def parallelization_after(self) -> int:
        """The samples of the warm start, in which each worker trains alone on all the data."""
        return self.distributed_after

    def minibatch_size_scale_factor(self) -> int:
        """By how much a training session multiplies its minibatch size."""
        return 1

    def set_as_metric_aggregator(self) -> None:
        """Changes nothing: the loss and the metric are always those of all workers."""
        self._is_metric_aggregator = True

    def is_metric_aggregator(self) -> bool:
        """Whether `set_as_metric_aggregator` was called."""
        return self._is_metric_aggregator

    def update(
        self, gradient_values: Mapping[Any, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """As the local learner's, on the exact sum of all workers' gradients. A worker's sample count may be 0."""
        group, learner = self._group, self._learner
        if group.size == 1 or (not self._is_aligned and self.total_number_of_samples_seen < self.distributed_after):
            return learner.update(gradient_values, training_sample_count, is_sweep_end)
        own = {x: gradient_array(x, gradient_values.get(x)) for x in self.parameters}
        samples, ends = group.meet("a learner's update", training_sample_count, is_sweep_end)[:, :2].sum(0).tolist()
        with group.unbroken():
            if not self._is_aligned:
                self._is_aligned = True
                learner.restore_from_checkpoint(group.shared(learner.create_checkpoint()))
                for parameter in own:
                    parameter.value = group.broadcast(parameter.value, 0)
            sums = {parameter: summed(group, gradient) for parameter, gradient in own.items()}
        return bool(samples) and learner.update(sums, int(samples), bool(ends))

    def create_checkpoint(self) -> dict[str, Any]:
        """The state of the learner that it wraps, in CNTK's layout."""
        samples = self._learner.total_number_of_samples_seen
        return {"localLearners": self._learner.create_checkpoint(), "totalNumberOfSamplesSeen": samples}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Take up a state from `create_checkpoint`, or that of a learner that was not distributed."""
        self._learner.restore_from_checkpoint(local_state(checkpoint))


class BlockMomentumLearner(DistributedLearner):
    """Treats the change of the model over a block of samples as a gradient (Chen and Huo, 2016)."""

    def __init__(
        self, learner: Learner, size: int, constant: float, rate: float, looks_ahead: bool, resets: bool, after: int
    ) -> None:
        super().__init__(learner, after)
        self._size, self._constant, self._rate = size, constant, rate
        self._looks_ahead, self._resets = looks_ahead, resets
        self._filled = 0
        self._starts: list[np.ndarray] = []
        self._velocities: list[np.ndarray] = []
        self._has_strayed = False

    def minibatch_size_scale_factor(self) -> int:
        return self._group.size

    def begin_minibatch(self, samples: int) -> bool:
        changes_model = self._constant or self._rate != 1 or self._group.size > 1
        if changes_model and not self._starts and self.total_number_of_samples_seen >= self.distributed_after:
            self._starts = [parameter.value for parameter in self.parameters]
            self._velocities = [np.zeros_like(start) for start in self._starts]
        return self._learner.begin_minibatch(samples)

    def end_minibatch(self, samples: int, is_sweep_end: bool, results: Sequence[np.ndarray]) -> bool:
        verdict = self.end_share(samples, samples, is_sweep_end, results)
        self.end_block_if_full()
        return verdict

    def end_share(self, samples: int, total: int, is_sweep_end: bool, results: Sequence[np.ndarray]) -> bool:
        """Count a step in which this worker had `samples` of the `total`. Schedules go by the total."""
        learner, self._has_strayed = self._learner, self._group.size > 1
        self._filled += total * (self.total_number_of_samples_seen >= self.distributed_after)
        if not samples:
            return Learner.end_minibatch(learner, total, is_sweep_end, ())
        verdict = learner.end_minibatch(samples, is_sweep_end, results)
        learner.total_number_of_samples_seen += total - samples
        return verdict

    def end_block_if_full(self) -> bool:
        if self._filled < self._size:
            return False
        momentum = math.exp(-self._filled / self._constant) if self._constant else 0.0
        for parameter, start, velocity in zip(self.parameters, self._starts, self._velocities, strict=False):
            change = summed(self._group, start - parameter.storage.array)
            change *= (1 - momentum) * self._rate
            velocity *= momentum
            velocity += change
            start -= np.multiply(velocity, 1 + momentum * self._looks_ahead, out=change)
            parameter.storage.assign(start)
        self._filled, self._has_strayed = 0, False
        if self._resets:
            self._learner.reset_smoothed_gradients()
        return True

    def average(self) -> None:
        """Give all workers their mean model. The block goes on, and the sum of their changes is as it was."""
        if self._has_strayed:
            for parameter, start in zip(self.parameters, self._starts, strict=False):
                parameter.value = start - summed(self._group, start - parameter.storage.array) / self._group.size
        self._has_strayed = False

    def update(
        self, gradient_values: Mapping[Any, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """As the local learner's. Several workers need a Trainer, which counts their blocks."""
        if self._group.size > 1:
            raise RuntimeError("with several workers, a block momentum learner works only through a Trainer")
        return self._learner.update(gradient_values, training_sample_count, is_sweep_end)

    def create_checkpoint(self) -> dict[str, Any]:
        return {
            "base": super().create_checkpoint(),
            "localTotalNumSamplesSeen": self.total_number_of_samples_seen,
            "block_samples": self._filled,
            "block_starts": [array.copy() for array in self._starts],
            "block_velocities": [array.copy() for array in self._velocities],
        }

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        starts, velocities = (
            [np.array(array) for array in checkpoint.get(key, [])] for key in ("block_starts", "block_velocities")
        )
        shapes = [parameter.shape for parameter in self.parameters] if starts or velocities else []
        if not shapes == [x.shape for x in starts] == [x.shape for x in velocities]:
            raise ValueError("the checkpoint's block momentum is for other parameters")
        super().restore_from_checkpoint(checkpoint)
        self._filled, self._starts, self._velocities = int(checkpoint.get("block_samples", 0)), starts, velocities


def data_parallel_distributed_learner(
    learner: Learner,
    distributed_after: int = 0,
    num_quantization_bits: int = 32,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """Gives `learner` the sum of all workers' gradients. One worker alone trains as `learner` does.

    Args:
        distributed_after: Until this many samples have been seen, each worker trains by itself.
        num_quantization_bits: From 1 to 32, rounded up to a power of two. What fewer than 32 bits leave out of a
            gradient is added to the next.
        use_async_buffered_parameter_update: Has no effect.

    >>> C.data_parallel_distributed_learner(C.sgd([C.parameter(1)], 0.1)).learning_rate()
    0.1
    """
    bits = min(whole_number("num_quantization_bits", num_quantization_bits, 1), EXACT)
    return DistributedLearner(learner, distributed_after, 1 << (bits - 1).bit_length())


def block_momentum_distributed_learner(
    learner: Learner,
    block_size: int,
    block_momentum_as_time_constant: float | None = None,
    use_nestrov_momentum: bool = True,
    reset_sgd_momentum_after_aggregation: bool = True,
    block_learning_rate: float = 1.0,
    distributed_after: int = 0,
) -> DistributedLearner:
    """Has each worker train a model of its own, and joins their changes after each `block_size` samples in all.

    The sum of the changes is filtered with a momentum, by default 1 - 1 / workers. A training session gives each
    worker a whole minibatch.

    >>> C.block_momentum_distributed_learner(C.sgd([C.parameter(1)], 0.1), 1000).communicator().is_main()
    True
    """
    constant, workers = block_momentum_as_time_constant, world().size
    if constant is None:
        constant = -block_size / math.log(1 - 1 / workers) if workers > 1 else 0
    if block_size < 1 or constant < 0:
        raise ValueError(f"block momentum needs a positive block size and time constant; got {block_size}, {constant}")
    options = use_nestrov_momentum, reset_sgd_momentum_after_aggregation, distributed_after
    return BlockMomentumLearner(learner, block_size, constant, block_learning_rate, *options)
