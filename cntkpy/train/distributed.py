"""CNTK's distributed API for a single worker, so that a script written for MPI runs as one process."""

import math
import os
import platform
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntkpy.learners import Learner

__all__ = [
    "Communicator",
    "DistributedLearner",
    "WorkerDescriptor",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "mpi_communicator",
]

# Where launchers put the number of ranks: Open MPI; MPICH, Intel MPI and Microsoft MPI; MVAPICH; Slurm's srun.
_RANK_COUNTS = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"


def _require_one_rank() -> None:
    for name in _RANK_COUNTS:
        if (count := os.environ.get(name, "")).isdecimal() and int(count) > 1:
            raise RuntimeError(
                f"this process is one of {count} ranks ({name}={count}), but cntkpy trains in a single process: each "
                "rank would train alone and overwrite the others' files. Start the script without the MPI launcher"
            )


class WorkerDescriptor(NamedTuple):
    """A process among those that train together.

    >>> C.mpi_communicator().current_worker().global_rank
    0
    """

    global_rank: int
    host_id: str

    def is_main(self) -> bool:
        return self.global_rank == 0


class Communicator:
    """The group of workers, which is this process alone. Under a launcher with several ranks it raises RuntimeError.

    >>> C.Communicator.rank(), C.Communicator.num_workers()
    (0, 1)
    """

    def __init__(self) -> None:
        _require_one_rank()

    def current_worker(self) -> WorkerDescriptor:
        return WorkerDescriptor(self.rank(), platform.node())

    def workers(self) -> list[WorkerDescriptor]:
        return [self.current_worker()]

    def is_main(self) -> bool:
        return self.current_worker().is_main()

    def barrier(self) -> None:
        """Wait for the other workers, of whom there are none."""

    @staticmethod
    def finalize() -> None:
        """End the group's work. There is no connection to close."""

    @staticmethod
    def num_workers() -> int:
        _require_one_rank()
        return 1

    @staticmethod
    def rank() -> int:
        _require_one_rank()
        return 0


def mpi_communicator() -> Communicator:
    """The group of all workers.

    >>> len(C.mpi_communicator().workers())
    1
    """
    return Communicator()


@Learner.register
class DistributedLearner:
    """A learner on behalf of all workers. Whatever it does not define is the local learner's."""

    def __init__(self, learner: Learner) -> None:
        if not isinstance(learner, Learner):
            raise TypeError(f"a distributed learner wraps a learner; got {learner!r}")
        self._communicator, self._learner = Communicator(), learner

    def __getattr__(self, name: str) -> Any:
        if name == "_learner":
            raise AttributeError(name)
        return getattr(self._learner, name)

    def communicator(self) -> Communicator:
        return self._communicator

    def create_checkpoint(self) -> dict[str, Any]:
        samples = self._learner.total_number_of_samples_seen
        return {"localLearners": self._learner.create_checkpoint(), "totalNumberOfSamplesSeen": samples}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        self._learner.restore_from_checkpoint(checkpoint.get("localLearners", checkpoint))


class _BlockMomentumLearner(DistributedLearner):
    """Treats the change of the model over a block of samples as a gradient (Chen and Huo, 2016)."""

    def __init__(
        self, learner: Learner, size: int, momentum: float, rate: float, looks_ahead: bool, resets: bool, after: int
    ) -> None:
        super().__init__(learner)
        self._size, self._momentum, self._rate, self._after = size, momentum, rate, after
        self._looks_ahead, self._resets = looks_ahead, resets
        self._filled = 0
        self._starts: list[np.ndarray] = []
        self._velocities: list[np.ndarray] = []

    def begin_minibatch(self, samples: int) -> bool:
        changes_model = self._momentum or self._rate != 1
        if changes_model and not self._starts and self.total_number_of_samples_seen >= self._after:
            self._starts = [parameter.value for parameter in self.parameters]
            self._velocities = [np.zeros_like(start) for start in self._starts]
        return self._learner.begin_minibatch(samples)

    def end_minibatch(self, samples: int, is_sweep_end: bool, results: Sequence[np.ndarray]) -> bool:
        self._filled += samples * (self.total_number_of_samples_seen >= self._after)
        verdict = self._learner.end_minibatch(samples, is_sweep_end, results)
        if self._filled >= self._size:
            self._filled = 0
            for parameter, start, velocity in zip(self.parameters, self._starts, self._velocities, strict=False):
                velocity *= self._momentum
                velocity += (1 - self._momentum) * self._rate * (start - parameter.value)
                start -= velocity * (1 + self._momentum * self._looks_ahead)
                parameter.value = start
            if self._resets:
                self._learner.reset_smoothed_gradients()
        return verdict

    def create_checkpoint(self) -> dict[str, Any]:
        return {
            "base": super().create_checkpoint(),
            "localTotalNumSamplesSeen": self.total_number_of_samples_seen,
            "block_samples": self._filled,
            "block_starts": [array.copy() for array in self._starts],
            "block_velocities": [array.copy() for array in self._velocities],
        }

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        super().restore_from_checkpoint(checkpoint.get("base", checkpoint))
        self._filled = int(checkpoint.get("block_samples", 0))
        self._starts = [np.array(array) for array in checkpoint.get("block_starts", [])]
        self._velocities = [np.array(array) for array in checkpoint.get("block_velocities", [])]


def data_parallel_distributed_learner(
    learner: Learner,
    distributed_after: int = 0,
    num_quantization_bits: int = 32,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """Sums the workers' gradients. One worker has nothing to send or quantise, so this trains as `learner` does.

    >>> C.data_parallel_distributed_learner(C.sgd([C.parameter(1)], 0.1)).learning_rate()
    0.1
    """
    return DistributedLearner(learner)


def block_momentum_distributed_learner(
    learner: Learner,
    block_size: int,
    block_momentum_as_time_constant: float | None = None,
    use_nestrov_momentum: bool = True,
    reset_sgd_momentum_after_aggregation: bool = True,
    block_learning_rate: float = 1.0,
    distributed_after: int = 0,
) -> DistributedLearner:
    """Filters the model's change over each `block_size` samples with a momentum of its own.

    That momentum is by default 1 - 1 / workers, and so 0 here. What remains then is the reset of the learner's own.

    >>> C.block_momentum_distributed_learner(C.sgd([C.parameter(1)], 0.1), 1000).communicator().is_main()
    True
    """
    constant = block_momentum_as_time_constant or 0
    if block_size < 1 or constant < 0:
        raise ValueError(f"block momentum needs a positive block size and time constant; got {block_size}, {constant}")
    momentum = math.exp(-block_size / constant) if constant else 0.0
    options = use_nestrov_momentum, reset_sgd_momentum_after_aggregation, distributed_after
    return _BlockMomentumLearner(learner, block_size, momentum, block_learning_rate, *options)
