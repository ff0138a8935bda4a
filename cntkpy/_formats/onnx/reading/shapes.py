"""Operators that make constants and rearrange axes."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._formats.onnx.reading.tensors import (
    BATCH,
    FREE,
    MOST_OFFSET,
    SEQUENCES,
    Reader,
    Sizes,
    Tensor,
    Value,
    check_size,
    checked_layout,
    common_layout,
    integers,
    known,
    position,
    reshaped,
    tagged,
)

MOST_PARTS = 2**12
_END = 2**31 - 1  # as far as a slice can go, and as many exporters say "to the end"


def _dynamic_factors(size: int) -> tuple[int, ...]:
    factors = tuple(prime for prime in (BATCH, *SEQUENCES) if size and size % prime == 0)
    if factors and prod(factors) != size:
        raise ValueError("it merges the batch or a sequence with a static axis")
    return factors


def open_integers(value: Any) -> list[int]:
    """They may have the primes in them."""
    return integers(np.asarray(value) if isinstance(value, Sizes) else value)


def _sizes(value: Any) -> list[int]:
    sizes = open_integers(value)
    if isinstance(value, Sizes) and any(abs(n) > 2**20 and n % FREE and not _dynamic_factors(n) for n in sizes):
        raise ValueError("it computes a shape from the size of a dynamic axis")
    return sizes


def _resolved(target: Sequence[int], shape: Sequence[int], copies_zeros: bool) -> list[int]:
    sizes = [shape[axis] if size == 0 and copies_zeros else size for axis, size in enumerate(target)]
    rest = prod(shape) // max(1, prod(size for size in sizes if size != -1))
    return [rest if size == -1 else size for size in sizes]


def _with_batch(x: Tensor, target: Sequence[int], fixed: int, copies_zeros: bool) -> list[int]:
    """A target that was written for a batch of a fixed size, for any batch."""
    shape = [size // BATCH * fixed if size % BATCH == 0 else size for size in x.shape]
    sizes, own = _resolved(target, shape, copies_zeros), next(i for i, axes in enumerate(x.layout) if BATCH in axes)
    before = prod(shape[:own]) * prod(x.layout[own][: x.layout[own].index(BATCH)])
    alone = [i for i, size in enumerate(sizes) if size == fixed and prod(sizes[:i]) == before]
    merged = [i for i, size in enumerate(sizes) if size % fixed == 0 and size // fixed in SEQUENCES]
    for place in [own] if own in alone else (alone + merged)[:1]:
        sizes[place] = sizes[place] // fixed * BATCH
    return sizes


def _static_runs(shape: Sequence[int], layout: Sequence[tuple[int, ...]]) -> list[int]:
    """The static size before each dynamic axis."""
    totals = accumulate((1 if axes else size for size, axes in zip(shape, layout, strict=True)), lambda a, b: a * b)
    return [total for total, axes in zip(totals, layout, strict=True) for _ in axes]


def reshape(r: Reader, x: Value, shape: Any, allowzero: int = 0) -> Value:
    target = _sizes(shape)
    if isinstance(x, np.ndarray) and not any(map(_dynamic_factors, target)):
        return tagged(x.reshape(_resolved(target, x.shape, not allowzero)), x)
    x = r.tensor(x)
    if r.fixed_batch and BATCH in x.dynamic and all(size % BATCH or not size for size in target):
        sizes = _with_batch(x, target, r.fixed_batch, not allowzero)
    else:
        sizes = _resolved(target, x.shape, not allowzero)
    if prod(sizes) != prod(x.shape) or min(sizes, default=1) < 1:
        raise ValueError(f"shape {described(x.shape)} cannot become {described(target)}")
    layout = [tuple(axis for axis in x.dynamic if axis in _dynamic_factors(size)) for size in sizes]
    if sum(layout, ()) != tuple(x.dynamic) or _static_runs(sizes, layout) != _static_runs(x.shape, x.layout):
        raise ValueError("it moves elements between samples")
    return x.holding(reshaped(x.variable, [size for size, axes in zip(sizes, layout, strict=True) if not axes]), layout)


def described(shape: Sequence[int]) -> str:
    return f"({', '.join('?' if size >= min(SEQUENCES) else str(size) for size in shape)})"


def _flatten(r: Reader, x: Value, axis: int = 1) -> Value:
    return reshape(r, x, [prod(x.shape[:axis]), prod(x.shape[axis:])])


def squeeze(r: Reader, x: Value, axes: Any = None) -> Value:
    shape = x.shape
    dropped = [i for i, size in enumerate(shape) if size == 1] if axes is None else integers(axes)
    dropped = [position(axis, x.ndim) for axis in dropped]
    if any(shape[axis] != 1 for axis in dropped):
        raise ValueError(f"axes {dropped} of shape {described(shape)} do not all have size 1")
    return reshape(r, x, [size for axis, size in enumerate(shape) if axis not in dropped], allowzero=1)


def unsqueeze(r: Reader, x: Value, axes: Any) -> Value:
    shape, added = list(x.shape), integers(axes)
    for axis in sorted(position(axis, x.ndim + len(added)) for axis in added):
        shape.insert(axis, 1)
    return reshape(r, x, shape, allowzero=1)


def transpose(r: Reader, x: Value, perm: Sequence[int] | None = None) -> Value:
    order = list(range(x.ndim))[::-1] if perm is None else list(perm)
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{order} is not an order of {x.ndim} axes")
    if isinstance(x, np.ndarray):
        return x.transpose(order)
    static = [x.static_axis(axis) for axis in order if not x.layout[axis]]
    result = x.variable if static == sorted(static) else ops.transpose(x.variable, static)
    return x.holding(result, [x.layout[axis] for axis in order])


def moved(r: Reader, x: Value, axis: int, place: int) -> Value:
    order = list(range(x.ndim))
    order.insert(position(place, x.ndim), order.pop(axis))
    return transpose(r, x, order)


def concat(r: Reader, *parts: Value, axis: int) -> Value:
    axis = position(axis, parts[0].ndim)
    if all(isinstance(part, np.ndarray) for part in parts):
        check_size([sum(prod(part.shape) for part in parts)])
        return tagged(np.concatenate([np.asarray(part) for part in parts], axis), *parts)
    parts = tuple(part for part in parts if part.shape[axis])
    layout = common_layout(*parts)
    if layout[axis] or any(part.ndim != len(layout) for part in parts):
        raise ValueError("it joins along the batch or a sequence, or its operands differ in rank")
    return r.combined(lambda *variables: ops.splice(*variables, axis=layout[:axis].count(())), *parts)


def _slice_steps(r: Reader, x: Tensor, axis: int, start: int, end: int) -> Tensor:
    steps = r.natural(ops.sequence.slice(r.whole(x), start, 0 if end >= _END else end))
    layout = list(x.layout)
    if steps.variable.has_sequence_axis():
        layout[axis] = steps.layout[1]
        return x.holding(steps.variable, layout)
    del layout[axis]
    return r.tensor(unsqueeze(r, x.holding(steps.variable, layout), [axis]))


def slice_axis(r: Reader, x: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
    axis = position(axis, x.ndim)
    size = x.shape[axis]
    if isinstance(x, np.ndarray):
        return x[(slice(None),) * axis + (slice(start, end, step),)]
    if x.layout[axis] or size == FREE:
        # A position near the prime was counted back from the size.
        start, end = (n - size if size - MOST_OFFSET < n < size else _END if n >= size else n for n in (start, end))
        if step == 1 and (start == 0 or start <= -_END) and end == _END:
            return x
        if size in SEQUENCES and step == 1 and end:
            return _slice_steps(r, x, axis, start, end)
        if step == -1 and start in (-1, _END) and end <= -_END:
            start, end = 0, _END
        elif step < 0 or not end:
            raise ValueError("it takes an empty or reversed part of an axis whose size is not fixed")
        return x.holding(ops.slice(x.variable, x.static_axis(axis), start, 0 if end == _END else end, step))
    if not (kept := range(size)[start:end:step]):
        return np.zeros([0 if i == axis else 1 for i in range(x.ndim)], x.variable.dtype)
    if kept == range(size):
        return x
    low, high = sorted((kept[0], kept[-1]))
    return x.holding(ops.slice(x.variable, x.static_axis(axis), low, high + 1, step if low < high else 1))


def _slice(r: Reader, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    firsts, lasts = open_integers(starts), open_integers(ends)
    axes = range(len(firsts)) if axes is None else integers(axes)
    steps = [1] * len(firsts) if steps is None else integers(steps)
    for axis, start, end, step in zip(axes, firsts, lasts, steps, strict=True):
        measured = [
            n for n, given in ((start, starts), (end, ends)) if isinstance(given, Sizes) and 2**20 < abs(n) < _END
        ]
        if any(abs(n - x.shape[axis]) >= MOST_OFFSET for n in measured):
            raise ValueError("it cuts one axis by the size of another, which is not fixed")
        x = slice_axis(r, x, axis, start, end, step)
    return x


def _split(r: Reader, x: Value, split: Any = None, axis: int = 0, num_outputs: int | None = None) -> list[Value]:
    if x.shape[axis] >= min(SEQUENCES) and isinstance(x, Tensor):
        raise ValueError("it splits an axis whose size is not fixed")
    sizes = [-(-x.shape[axis] // r.outputs)] * r.outputs if split is None else integers(split)[: r.outputs]
    return [slice_axis(r, x, axis, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def gather(r: Reader, x: Value, indices: Value, axis: int = 0) -> Value:
    axis = position(axis, x.ndim)
    size = x.shape[axis]
    if isinstance(indices, np.ndarray):
        if indices.dtype.kind not in "iu" or not ((-size <= indices) & (indices < size)).all():
            raise ValueError(f"the indices are not all within an axis of size {size}")
        if isinstance(x, np.ndarray) and not isinstance(indices, Sizes):
            check_size([indices.size, *x.shape[:axis], *x.shape[axis + 1 :]])
            return tagged(np.take(x, indices, axis), x)
        if indices.ndim == 0:
            index = int(indices)
            return squeeze(r, slice_axis(r, r.tensor(x), axis, index, index + 1 or _END), [axis])
    table = r.tensor(moved(r, x, axis, 0))
    if table.layout[0] or (size == FREE and (isinstance(indices, Tensor) or indices.min() < 0)):
        raise ValueError("it gathers along an axis whose size is not fixed")
    if isinstance(indices, Tensor):
        indices = indices.holding(indices.variable + size * ops.less(indices.variable, 0))
    else:
        indices = r.tensor(tagged(np.asarray(indices) % size, indices))
    taken = ops.gather(table.variable, r.variable(indices, table.variable.dtype))
    result, count = table.holding(taken, checked_layout(indices.layout + table.layout[1:])), indices.ndim
    return transpose(r, result, [*range(count, count + axis), *range(count), *range(count + axis, result.ndim)])


def expand(r: Reader, x: Value, shape: Any) -> Value:
    sizes = _sizes(shape)
    if r.fixed_batch and isinstance(x, Tensor):
        own = dict(enumerate(reversed(x.shape)))
        sizes = [1 if own.get(i) == BATCH else size for i, size in enumerate(reversed(sizes))][::-1]
    layout = tuple(map(_dynamic_factors, sizes))
    if isinstance(x, np.ndarray) and not any(layout) and all(size % FREE or not size for size in sizes):
        check_size(whole := np.broadcast_shapes(x.shape, tuple(sizes)))
        return tagged(np.broadcast_to(x, whole), x)
    own = dict(enumerate(reversed(x.shape), 1))
    static = [1 if own.get(len(sizes) - i) == size else size for i, size in enumerate(sizes) if not layout[i]]
    if any(size % FREE == 0 for size in static):
        raise ValueError("it repeats a value along an axis of free size")
    check_size(static)
    zeros = Tensor(r.variable(np.zeros(static, r.dtype)), layout, is_integer=True)
    is_needed = prod(static) > 1 or len(sizes) > x.ndim
    return r.combined(ops.plus if is_needed else lambda x, zeros: x, x, zeros)


def _constant_of_shape(r: Reader, shape: Any, value: np.ndarray | None = None) -> Value:
    return expand(r, np.zeros((), np.float32) if value is None else np.asarray(value).reshape(()), shape)


def _constant(r: Reader, **attributes: Any) -> np.ndarray:
    [(name, value)] = attributes.items()
    return np.asarray(value, {"value": None, "value_float": "f4", "value_int": "i8"}[name.removesuffix("s")])


def _range(r: Reader, start: Value, limit: Value, delta: Value) -> np.ndarray:
    first, last, step = (known(x).item() for x in (start, limit, delta))
    check_size([max(0, int((last - first) / step))])
    return np.arange(first, last, step, dtype=known(start).dtype)


def _tile(r: Reader, x: Value, repeats: Any) -> Value:
    counts = _sizes(repeats)
    for axis, (size, count) in enumerate(zip(x.shape, counts, strict=True)):
        if size == 1:
            x = expand(r, x, [count] + [1] * (x.ndim - 1 - axis))
        elif not 0 < count <= MOST_PARTS:
            raise ValueError(f"an axis can be repeated from 1 to {MOST_PARTS} times")
        elif count > 1:
            x = concat(r, *[x] * count, axis=axis)
    return x


def pad(r: Reader, x: Value, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Value:
    pads, padded = integers(pads), list(range(x.ndim)) if axes is None else integers(axes)
    fill = 0.0 if value is None else float(known(value).item())
    for axis, before, after in zip(padded, pads[: len(padded)], pads[len(padded) :], strict=True):
        x = slice_axis(r, x, axis, max(0, -before), after if after < 0 else _END)
        before, after, size = max(0, before), max(0, after), x.shape[axis]
        if not before and not after:
            continue
        check_size([before + size + after])
        if mode == "constant" or (mode == "reflect" and max(before, after) < size):
            x = r.tensor(x)
            pattern = [(before, after) if i == x.static_axis(axis) else (0, 0) for i in range(len(x.variable.shape))]
            x = x.holding(
                ops.pad(x.variable, pattern, ops.REFLECT_PAD if mode == "reflect" else ops.CONSTANT_PAD, fill)
            )
        elif mode in ("edge", "reflect", "wrap") and size != FREE:
            x = gather(r, x, np.pad(np.arange(size), (before, after), mode), axis)  # type: ignore[call-overload]
        else:
            raise ValueError(f"it pads an axis of size {described([size])} in mode {mode!r}")
    return x


def _depth_to_space(r: Reader, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (count, channels, height, width), size = x.shape, blocksize
    split, order = {"DCR": ([size, size, -1], (0, 3, 4, 1, 5, 2)), "CRD": ([-1, size, size], (0, 1, 4, 2, 5, 3))}[mode]
    blocks = transpose(r, reshape(r, x, [count, *split, height, width]), order)
    return reshape(r, blocks, [count, channels // size**2, height * size, width * size])


def _space_to_depth(r: Reader, x: Value, blocksize: int) -> Value:
    (count, channels, height, width), size = x.shape, blocksize
    blocks = transpose(r, reshape(r, x, [count, channels, height // size, size, -1, size]), (0, 3, 5, 1, 2, 4))
    return reshape(r, blocks, [count, -1, height // size, width // size])


def _measured(x: Value, sizes: Any) -> np.ndarray:
    array = np.array(sizes, np.int64)
    is_open = isinstance(x, Tensor) and any(
        size % prime == 0 for size in array.ravel().tolist() for prime in (BATCH, FREE, *SEQUENCES)
    )
    return array.view(Sizes) if is_open else array


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": expand,
    "Flatten": _flatten,
    "Gather": gather,
    "Identity": lambda r, x: x,
    "Pad": pad,
    "Range": _range,
    "Reshape": reshape,
    "Shape": lambda r, x, start=0, end=None: _measured(x, x.shape[start:end]),
    "Size": lambda r, x: _measured(x, prod(x.shape)),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": squeeze,
    "Tile": _tile,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
