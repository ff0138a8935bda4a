"""The names that programs import from CNTK's private modules `cntk.cntk_py` and `_cntk_py`."""

from cntkpy.debugging import switches
from cntkpy.learners.builtin import AdditionalLearningOptions as AdditionalLearningOptions
from cntkpy.learners.factories import adam_learner as adam_learner
from cntkpy.learners.learner import Learner as Learner
from cntkpy.logging.progress_writer import ProgressWriter as ProgressWriter

SizeTWrapper = int
set_fixed_random_seed = switches.force_deterministic
set_computation_network_trace_level = switches.set_computation_network_trace_level


def force_deterministic_algorithms() -> None:
    """Has nothing to change: with a given number of threads, every kernel is deterministic."""


def set_gpumemory_allocation_trace_level(level: int) -> None:
    """Has nothing to change: a plan's memory is laid out before it runs."""


def enable_synchronous_gpukernel_execution() -> None:
    """Has nothing to change: a run is over when its call returns."""


def disable_forward_values_sharing() -> None:
    """Has nothing to change: a value that is asked for is never overwritten."""


def use_sparse_gradient_aggregation_in_data_parallel_sgd(enable: bool) -> None:
    """Has nothing to change: an embedding's gradient travels as rows on every device."""


def set_mpipack_threshold(size: int) -> None:
    """Has nothing to change: the size of the buffers in which gradients travel follows the model's."""
