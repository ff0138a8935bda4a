"""Random initial values for parameters. With equal seeds they are CNTK's, value for value.

Without a seed, each parameter takes the next of 0, 1, 2, ... as it is made. Unless `output_rank` says otherwise, the
last axis counts as the outputs and the others as the inputs.

>>> C.parameter(2, init=C.uniform(1, seed=1)).value.round(3)
array([-0.732, -0.727], dtype=float32)
"""

from collections.abc import Callable
from dataclasses import replace

from cntkpy._graph.initial_values import AUTOMATIC_SEED, UNSET_RANK, Initializer

__all__ = [
    "DefaultParamInitScale",
    "SentinelValueForAutoSelectRandomSeed",
    "SentinelValueForInferParamInitRank",
    "bilinear",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "initializer_with_rank",
    "normal",
    "truncated_normal",
    "uniform",
    "xavier",
]

DefaultParamInitScale = 1
SentinelValueForAutoSelectRandomSeed = AUTOMATIC_SEED
SentinelValueForInferParamInitRank = UNSET_RANK


def _positive(scale: float) -> float:
    if not scale > 0:
        raise ValueError(f"the scale of an initializer must be positive, not {scale}")
    return scale


def uniform(scale: float, seed: int | None = None) -> Initializer:
    """Uniform from -scale to scale."""
    return Initializer("uniform", _positive(scale), seed=seed)


def normal(
    scale: float, output_rank: int = UNSET_RANK, filter_rank: int = UNSET_RANK, seed: int | None = None
) -> Initializer:
    """Normal, with deviation `scale`."""
    return Initializer("normal", _positive(scale), output_rank, filter_rank, seed)


def truncated_normal(stdev: float, seed: int | None = None) -> Initializer:
    """Normal, drawn again beyond two deviations."""
    return Initializer("truncated_normal", _positive(stdev), seed=seed)


def bilinear(kernel_width: int, kernel_height: int) -> Initializer:
    """Square filters (channels, channels, size, size) with which `convolution_transpose` interpolates each channel.

    >>> C.parameter((1, 1, 3, 3), C.bilinear(3, 3)).value[0, 0, 1].tolist()
    [0.5, 1.0, 0.5]
    """
    if kernel_width != kernel_height or kernel_width < 1:
        raise ValueError(f"bilinear: the kernel must be square, not {kernel_width} by {kernel_height}")
    return Initializer("bilinear", kernel_width, seed=0)


def _scaled_by_fans(kind: str, doc: str) -> Callable[..., Initializer]:
    def initializer(
        scale: float = 1, output_rank: int = UNSET_RANK, filter_rank: int = UNSET_RANK, seed: int | None = None
    ) -> Initializer:
        return Initializer(kind, _positive(scale), output_rank, filter_rank, seed)

    initializer.__name__ = initializer.__qualname__ = kind
    initializer.__doc__ = doc
    return initializer


xavier = _scaled_by_fans("xavier", "Uniform within scale * sqrt(3 / inputs).")
glorot_uniform = _scaled_by_fans("glorot_uniform", "Uniform within scale * sqrt(6 / (inputs + outputs)).")
glorot_normal = _scaled_by_fans("glorot_normal", "Normal, with deviation scale * sqrt(2 / (inputs + outputs)).")
he_uniform = _scaled_by_fans("he_uniform", "Uniform within scale * sqrt(6 / inputs).")
he_normal = _scaled_by_fans("he_normal", "Normal, with deviation scale * sqrt(2 / inputs).")


def initializer_with_rank(
    initializer: Initializer, output_rank: int | None = None, filter_rank: int | None = None
) -> Initializer:
    """The initializer with those of its ranks set that were not."""
    if output_rank is not None and initializer.output_rank == UNSET_RANK:
        initializer = replace(initializer, output_rank=output_rank)
    if filter_rank is not None and initializer.filter_rank == UNSET_RANK:
        initializer = replace(initializer, filter_rank=filter_rank)
    return initializer
