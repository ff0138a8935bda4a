"""The recipes, in modules named as those of the CPU's kernels."""

from cntkpy._core.cuda.kernels import (
    attention,
    channels,
    convolution,
    criteria,
    maps,
    pooling,
    product,
    random,
    reduce,
    rows,
    selection,
    softmax,
    sparse,
)
