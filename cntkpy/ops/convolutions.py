"""Convolution and its transpose."""

import operator
from math import prod
from typing import Any

from cntkpy._graph.function import Function, apply, as_block, as_variable
from cntkpy._graph.variables import UNKNOWN_SHAPE, InferredDimension, Placeholder
from cntkpy.ops.sequential_convolution import SEQUENTIAL_CONVOLUTION
from cntkpy.ops.shapes import reshape
from cntkpy.ops.sliding import CONVOLUTION, Settings
from cntkpy.ops.windows import as_flags, as_sizes, per_axis

__all__ = ["convolution", "convolution_transpose"]


def _with_channels(settings: Settings, rank: int) -> Settings:
    """Settings that do not reach the first axis leave it alone, as the channels."""
    short = min(len(settings.strides), len(settings.auto_padding)) < rank
    padding = per_axis(settings.auto_padding, rank - 1, rank, False)
    return settings._replace(
        strides=per_axis(settings.strides, rank - 1, rank, 1),
        dilation=per_axis(settings.dilation, rank - 1, rank, 1),
        auto_padding=(padding[0] and not short, *padding[1:]),
    )


def _apply(
    weights: Any, operand: Any, reduction_rank: int, settings: Settings, name: str, sequential: bool = False
) -> Function:
    if reduction_rank not in (0, 1):
        raise ValueError(f"reduction_rank must be 0 or 1, not {reduction_rank}")
    kernel, shape = as_variable(weights).shape, as_variable(operand).shape
    rank = len(kernel) - 1 if shape == UNKNOWN_SHAPE else len(shape) + sequential
    operation = SEQUENTIAL_CONVOLUTION if sequential else CONVOLUTION
    if reduction_rank == 0:
        if not 0 <= len(kernel) - rank <= 1:
            raise ValueError(f"with reduction_rank 0, a kernel of shape {kernel} does not fit an operand of {shape}")
        filters = prod(kernel[:-rank])
        w, x = Placeholder(), Placeholder()
        leading = (1, filters) if settings.transpose else (filters, 1)
        operands = [reshape(w, (*leading, *kernel[-rank:])), reshape(x, (1,), 0, 0)]
        inner = apply(operation, operands, **_with_channels(settings, rank + 1)._asdict())
        pairs = [(w, as_variable(weights, as_variable(operand).dtype)), (x, as_variable(operand))]
        return as_block(inner, pairs, "Convolution" + "Transpose" * settings.transpose, name)
    if 1 < rank <= len(kernel) and (settings.transpose or sequential or kernel[-rank] == InferredDimension):
        settings = _with_channels(settings, rank)
    return apply(operation, [weights, operand], name, **settings._asdict())


def _settings(strides: Any, sharing: Any, auto_padding: Any, dilation: Any, workspace: int) -> Settings:
    sizes = as_sizes("strides", strides), as_sizes("dilation", dilation)
    return Settings(*sizes, as_flags(sharing), as_flags(auto_padding), max_temp_mem_size_in_samples=int(workspace))


def convolution(
    convolution_map: Any,
    operand: Any,
    strides: Any = (1,),
    sharing: Any = (True,),
    auto_padding: Any = (True,),
    sequential: bool = False,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Slide filters of shape (filters, channels / groups, *window), unflipped, over an operand (channels, *sizes).

    Settings are for the last axes, and their first entry is repeated up to the channels. So give
    ``auto_padding=[False, True, True]`` unless the filters are to slide along the channels too. A padded axis of
    length L has ceil(L / stride) windows, centred as a run. With `reduction_rank` 0, neither operand has an axis
    of channels. With `sequential`, the window's first axis runs along the sequence.

    >>> C.convolution([[[1, 10]]], [[1, 2, 3]], auto_padding=[False]).eval().tolist()
    [[21.0, 32.0]]
    """
    if operator.index(groups) < 1:
        raise ValueError(f"groups must be at least 1, not {groups}")
    settings = _settings(strides, sharing, auto_padding, dilation, max_temp_mem_size_in_samples)
    return _apply(
        convolution_map, operand, reduction_rank, settings._replace(groups=int(groups)), name, bool(sequential)
    )


def convolution_transpose(
    convolution_map: Any,
    operand: Any,
    strides: Any = (1,),
    sharing: Any = (True,),
    auto_padding: Any = (True,),
    output_shape: Any = None,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The gradient of `convolution` as an operation, with filters of shape (channels, outputs, *window).

    The result has `output_shape`, outputs first, or else the smallest shape whose convolution has the operand's.

    >>> C.convolution_transpose([[[1, 10]]], [[1, 2]], strides=2, auto_padding=[False]).eval().tolist()
    [[1.0, 10.0, 2.0, 20.0]]
    """
    settings = _settings(strides, sharing, auto_padding, dilation, max_temp_mem_size_in_samples)
    shape = (0,) if output_shape in (None, 0, (0,)) else as_sizes("output_shape", output_shape)
    return _apply(convolution_map, operand, reduction_rank, settings._replace(transpose=True, output_shape=shape), name)
