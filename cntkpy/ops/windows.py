"""Where CNTK puts the windows of convolution and pooling."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.calls import Shape
from cntkpy._ir.convolution import PLACED, Window, Windows

MAX_WINDOW_SETTING = 2**24


def as_sizes(what: str, sizes: Any) -> Shape:
    """From a positive integer or a sequence of them."""
    try:
        listed = tuple(map(operator.index, sizes if np.iterable(sizes) else [sizes]))
    except TypeError:
        raise TypeError(f"{what} must be an integer or a sequence of integers, not {sizes!r}") from None
    if not listed or not all(0 < size <= MAX_WINDOW_SETTING for size in listed):
        raise ValueError(f"{what} must be from 1 to {MAX_WINDOW_SETTING}, not {sizes!r}")
    return listed


def as_flags(flags: Any) -> tuple[bool, ...]:
    return tuple(map(bool, flags if np.iterable(flags) else [flags]))


def per_axis[Item](values: Sequence[Item], window_rank: int, rank: int, default: Item) -> tuple[Item, ...]:
    """Settings are for the last axes. The first is repeated over the rest of the window; others get the default."""
    if len(values) > rank:
        raise ValueError(f"{tuple(values)} has more entries than the operand has axes ({rank})")
    repeated = tuple(values[:1]) * (window_rank - len(values)) + tuple(values)
    return (default,) * (rank - len(repeated)) + repeated


def place_window(
    length: int, size: int, stride: int, dilation: int, is_padded: bool, lower: int, upper: int, ceiling: bool = False
) -> Window:
    """Automatic padding centres the run of windows, and ignores explicit pads."""
    window = Window(size, stride, dilation, -lower, 0)
    if min(size, stride, dilation) < 1 or min(lower, upper) < 0:
        raise ValueError(f"a window of {size} cannot have stride {stride}, dilation {dilation} and pads {lower, upper}")
    room = length - 1 if is_padded else length + lower + upper - window.reach
    if room < 0:
        raise ValueError(f"a window that spans {window.reach} does not fit an unpadded axis of {length}")
    steps = -(-room // stride) if ceiling else room // stride
    start = int((room - steps * stride) / 2) - (window.reach - 1) // 2 if is_padded else -lower
    return window._replace(start=start, count=steps + 1)


def placed(result: ir.Node, windows: Windows, is_reversed: bool = False) -> ir.Node:
    """The result, noting for the crop operations that each of its pixels lies at the centre of its window."""
    pairs = [(window.stride, window.start + (window.reach - 1) // 2) for window in windows[-2:]]
    if is_reversed:
        return PLACED(result, placement=tuple((1 / scale, -shift / scale) for scale, shift in pairs))
    return PLACED(result, placement=tuple(pairs))
