"""The values of an ONNX graph, and how they broadcast."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from cntkpy import ops
from cntkpy._graph.axis import BATCH_AXIS
from cntkpy._graph.function import as_variable
from cntkpy._graph.variables import Constant, Parameter, Variable

# Primes, further apart than MOST_OFFSET, which is how far a position may be counted back from one.
BATCH, FREE = 4190009, 4120003
SEQUENCES = (4050019, 3979999, 3910001, 3839999, 3770009, 3700001, 3629999, 3559999, 3490021, 3420023, 3349999)
MOST_OFFSET = 2**15
# Of an array that is computed while reading.
MOST_ELEMENTS = 2**28

# For each axis, the dynamic axes that it is made of, outermost first: none if it is static.
Layout = tuple[tuple[int, ...], ...]


class Weights(np.ndarray):
    """An initializer, or a view of one. It becomes a Parameter."""


class Sizes(np.ndarray):
    """An array that has some of the primes in it."""


class Tensor(NamedTuple):
    """The variable may lack a dynamic axis of the layout, along which it is then the same."""

    variable: Variable
    layout: Layout
    is_integer: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        static = (FREE if size < 0 else size for size in self.variable.shape)
        return tuple(prod(axes) if axes else next(static) for axes in self.layout)

    @property
    def ndim(self) -> int:
        return len(self.layout)

    @property
    def dynamic(self) -> list[int]:
        return [axis for axes in self.layout for axis in axes]

    def static_axis(self, axis: int) -> int:
        """The variable's number for an axis."""
        axis = position(axis, self.ndim)
        if self.layout[axis]:
            raise ValueError(f"axis {axis} is the batch or a sequence")
        return self.layout[:axis].count(())

    def holding(self, result: Any, layout: Sequence[tuple[int, ...]] | None = None) -> Tensor:
        return Tensor(as_variable(result), self.layout if layout is None else tuple(layout), self.is_integer)


Value = np.ndarray | Tensor


def position(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def known(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        raise ValueError("a shape, an axis or a setting depends on the data")
    if isinstance(value, Sizes):
        raise ValueError("a setting depends on the size of a dynamic axis")
    return np.asarray(value)


def integers(value: Any) -> list[int]:
    return [int(number) for number in known(value).ravel().tolist()]


def check_size(shape: Sequence[int]) -> None:
    if min(shape, default=0) < 0 or prod(max(1, int(size)) for size in shape) > MOST_ELEMENTS:
        raise ValueError(f"a constant cannot have shape {tuple(shape)}; the limit is {MOST_ELEMENTS} elements")


def tagged(result: Any, *sources: Any) -> np.ndarray:
    """The result of arithmetic on arrays, as the kind of array that they were."""
    array = np.asarray(result)
    if any(isinstance(x, Sizes) for x in sources):
        if array.dtype.kind == "f" or (array.dtype.kind in "iu" and (np.abs(array) > min(SEQUENCES) // 2**10).any()):
            return array.view(Sizes)
    elif array.dtype.kind == "f" and any(isinstance(x, Weights) for x in sources):
        return array.view(Weights)
    return array


def reshaped(variable: Any, shape: Sequence[int]) -> Variable:
    """FREE, or a multiple of it, is a size to infer."""
    variable, wanted = as_variable(variable), tuple(-1 if size % FREE == 0 or size < 0 else size for size in shape)
    if wanted == tuple(max(size, -1) for size in variable.shape) and all(s % FREE or s == FREE for s in shape):
        return variable
    own, start, stop = [max(size, -1) for size in variable.shape], 0, 0
    # Only the middle is reshaped, so that free sizes on either side of it need no inferring.
    while start < min(len(own), len(shape)) and own[start] == wanted[start] and shape[start] <= FREE:
        start += 1
    while stop < min(len(own), len(shape)) - start and own[-1 - stop] == wanted[-1 - stop] and shape[-1 - stop] <= FREE:
        stop += 1
    if wanted.count(-1) <= 1:
        return ops.reshape(variable, wanted).output
    return ops.reshape(variable, wanted[start : len(shape) - stop], start, len(own) - stop).output


class Reader:
    """What the operators of one graph share.

    Attributes:
        anchors: A variable on each dynamic axis.
        fixed_batch: The size that the file gives the axis that is taken for the batch, if any.
        outputs: How many outputs the current node has.
        run: ``run(graph, inputs)`` gives the outputs of a subgraph.
    """

    run: Callable[..., list[Value]]

    def __init__(self, opset: int, dtype: np.dtype, names: dict[int, str]) -> None:
        self.opset, self.dtype, self._names = opset, dtype, names
        self.anchors: dict[int, Variable] = {}
        self.fixed_batch: int | None = None
        self.outputs = 1
        self._stored: dict[Any, tuple[np.ndarray, Variable]] = {}

    def variable(self, value: Value, dtype: Any = None) -> Variable:
        """Equal views of one array give one variable, so that shared weights stay shared."""
        if isinstance(value, Tensor):
            return value.variable if dtype in (None, value.variable.dtype) else ops.cast(value.variable, dtype).output
        if isinstance(value, Sizes):
            raise ValueError("it computes with the size of a dynamic axis")
        dtype = dtype or (value.dtype if value.dtype in (np.float32, np.float64) else self.dtype)
        key = value.ctypes.data, value.shape, value.strides, value.dtype, np.dtype(dtype)
        if key not in self._stored:
            check_size(value.shape if 0 in value.strides else ())
            if not value.size:
                raise ValueError("an operand is empty")
            array, name = np.asarray(value).astype(dtype, copy=False), self._names.get(value.ctypes.data, "")
            is_learnt = isinstance(value, Weights) and value.dtype.kind == "f"
            stored = Parameter(init=array, dtype=dtype, name=name) if is_learnt else Constant(array, dtype=dtype)
            self._stored[key] = value, stored
        return self._stored[key][1]

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        return Tensor(self.variable(value), ((),) * value.ndim, value.dtype.kind in "iu")

    def whole(self, value: Value) -> Variable:
        """The variable, with all the dynamic axes of the layout."""
        tensor = self.tensor(value)
        if len(tensor.variable.dynamic_axes) >= len(tensor.dynamic) and not self._lacks_steps(tensor):
            return tensor.variable
        return ops.reconcile_dynamic_axes(tensor.variable, self.anchors[min(tensor.dynamic)]).output

    def _lacks_steps(self, tensor: Tensor) -> bool:
        return any(axis != BATCH for axis in tensor.dynamic) and not tensor.variable.has_sequence_axis()

    def natural(self, result: Any) -> Tensor:
        """A variable with its dynamic axes first. They become known if they are new."""
        variable, layout = as_variable(result), []
        for axis in variable.dynamic_axes:
            if axis == BATCH_AXIS:
                if BATCH not in self.anchors:
                    has_steps = variable.has_sequence_axis()
                    self.anchors[BATCH] = ops.sequence.first(variable).output if has_steps else variable
                layout.append((BATCH,))
                continue
            for prime in SEQUENCES:
                if self.anchors.setdefault(prime, variable).dynamic_axes[1] == axis:
                    layout.append((prime,))
                    break
            else:
                raise ValueError(f"a model can have at most {len(SEQUENCES)} sequence axes")
        return Tensor(variable, (*layout, *((),) * len(variable.shape)))

    def without_axes(self, value: Value, layout: Layout, dtype: Any = None) -> Variable:
        """An operand that broadcasts against the layout, less the axes that are dynamic there."""
        own = layout[len(layout) - value.ndim :]
        if isinstance(value, np.ndarray):
            for axis in (axis for axis, axes in enumerate(own) if axes and value.shape[axis] != 1):
                first = value[(slice(None),) * axis + (slice(1),)]
                if value.shape[axis] != self.fixed_batch or own[axis] != (BATCH,) or not (value == first).all():
                    raise ValueError(f"a constant of shape {value.shape} differs along the batch or a sequence")
                value = first
            return self.variable(value.squeeze(tuple(axis for axis, axes in enumerate(own) if axes)), dtype)
        columns = list(zip(value.shape, value.layout, own, strict=True))
        if any(axes and mine != axes and size != 1 for size, mine, axes in columns):
            raise ValueError("the batch and sequence axes of the operands are in different places")
        return reshaped(self.variable(value, dtype), [size for size, _, axes in columns if not axes])

    def combined(self, compute: Callable[..., Any], *values: Value, layout: Layout | None = None) -> Tensor:
        """An elementwise operation."""
        layout = common_layout(*values) if layout is None else layout
        doubles = any((x.variable if isinstance(x, Tensor) else x).dtype == np.float64 for x in values)
        operands = [self.without_axes(x, layout, np.float64 if doubles else np.float32) for x in values]
        if steps := [x for x in operands if x.has_sequence_axis()]:
            # CNTK itself, which may load the result, does not repeat a sample along a sequence unasked.
            operands = [
                ops.sequence.broadcast_as(x, steps[0]).output if len(x.dynamic_axes) == 1 else x for x in operands
            ]
        result = compute(*operands)
        is_integer = all(x.is_integer if isinstance(x, Tensor) else x.dtype.kind in "iub" for x in values)
        return Tensor(as_variable(result), layout, is_integer)


def checked_layout(layout: Sequence[tuple[int, ...]]) -> Layout:
    dynamic = [axis for axes in layout for axis in axes]
    if len(set(dynamic)) < len(dynamic) or len(set(dynamic) - {BATCH}) > 1:
        raise ValueError("the result would have two batch axes or two sequence axes")
    return tuple(layout)


def common_layout(*values: Value) -> Layout:
    layout: list[tuple[int, ...]] = [()] * max(value.ndim for value in values)
    for tensor in (value for value in values if isinstance(value, Tensor)):
        for axis, axes in enumerate(tensor.layout, len(layout) - tensor.ndim):
            layout[axis] = layout[axis] or axes
    return checked_layout(layout)
