"""Variables: inputs, placeholders, parameters, constants, and the outputs of calls."""

import builtins
import operator
from itertools import count
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cntkpy._core.devices import DeviceDescriptor, resolve_device
from cntkpy._core.storage import Storage
from cntkpy._graph import late
from cntkpy._graph.axis import BATCH_AXIS, SEQUENCE_AXIS, UNKNOWN_AXES, Axis, checked_dynamic_axes
from cntkpy._graph.initial_values import Initializer
from cntkpy._graph.operators import Operators
from cntkpy._graph.options import default_override_or, get_default_override
from cntkpy._runtime.conversion import numeric_array
from cntkpy._runtime.samples import MAX_SPARSE_WIDTH

if TYPE_CHECKING:
    from cntkpy._graph.calls import Call
    from cntkpy._graph.function import Function
    from cntkpy._graph.signatures import DeclaredType

InferredDimension = -1
FreeDimension = -3
UNKNOWN_SHAPE = (-2,)
MAX_RANK = 32
MAX_SAMPLE_SIZE = 2**40
DEFAULT_DTYPE = default_override_or(np.float32)

_uid_numbers = count()


def new_uid(prefix: str) -> str:
    return f"{prefix}{next(_uid_numbers)}"


class VariableType(NamedTuple):
    shape: tuple[int, ...] = UNKNOWN_SHAPE
    dtype: Any = None  # np.float32 or np.float64; None if unknown
    dynamic_axes: tuple[Axis, ...] = UNKNOWN_AXES
    is_sparse: bool = False
    needs_gradient: bool = False


def _whole(size: Any) -> int:
    """Scripts from Python 2 compute sizes with `/`, and CNTK takes those."""
    return int(size) if isinstance(size, float | np.floating) and float(size).is_integer() else operator.index(size)


def as_shape(shape: Any) -> tuple[int, ...]:
    """From an integer or a sequence of them. None in a sequence is an inferred size."""
    try:
        listed = shape if np.iterable(shape) else [shape]
        sizes = tuple(InferredDimension if size is None else _whole(size) for size in listed)
    except TypeError:
        raise TypeError(f"a shape is an integer or a sequence of integers, not {shape!r}") from None
    if sizes != UNKNOWN_SHAPE and any(size < 1 and size not in (InferredDimension, FreeDimension) for size in sizes):
        raise ValueError(f"the sizes of a shape must be positive, InferredDimension or FreeDimension; got {sizes}")
    if len(sizes) > MAX_RANK or abs(prod(sizes)) > MAX_SAMPLE_SIZE:
        raise ValueError(f"a shape has at most {MAX_RANK} axes and {MAX_SAMPLE_SIZE} elements; got {sizes}")
    return sizes


def as_dtype(dtype: Any) -> Any:
    """np.float32 or np.float64. None means the default."""
    dtype = get_default_override(None, dtype=DEFAULT_DTYPE if dtype is None else dtype)
    if isinstance(dtype, str) and dtype in ("float", "double"):
        return np.float32 if dtype == "float" else np.float64
    if isinstance(dtype, int) and dtype in (1, 2):  # CNTK's own codes
        return np.float32 if dtype == 1 else np.float64
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"the element type must be float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype).type


class Variable(Operators):
    """A tensor in a graph. The constructor makes an input; `input_variable` is the usual way."""

    kind = "Input"
    call: "Call | None" = None
    _type: VariableType

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = None,
        needs_gradient: bool = False,
        is_sparse: bool = False,
        dynamic_axes: Any = (BATCH_AXIS, SEQUENCE_AXIS),
        name: str = "",
    ) -> None:
        shape, axes = as_shape(shape), checked_dynamic_axes(dynamic_axes)
        if shape == UNKNOWN_SHAPE or axes == UNKNOWN_AXES:
            raise ValueError("an input needs a shape and dynamic axes; a placeholder does not")
        if is_sparse and not (shape and shape[-1] <= MAX_SPARSE_WIDTH):
            raise ValueError(f"a sparse input needs a last axis of at most {MAX_SPARSE_WIDTH}; got shape {shape}")
        self._identify(VariableType(shape, as_dtype(dtype), axes, bool(is_sparse), bool(needs_gradient)), name)

    def _identify(self, type: VariableType, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a name must be a string, not {name!r}")
        self._type, self.name, self.uid = type, name, new_uid(self.kind)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, uid=new_uid(self.kind))

    @property
    def type(self) -> "DeclaredType":
        """Shape, element type and dynamic axes, as `layers.typing` writes them."""
        return late._graph.signatures.DeclaredType.of(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample, without the dynamic axes."""
        return self._type.shape

    @property
    def dtype(self) -> Any:
        """The NumPy type of its elements."""
        return self._type.dtype

    @property
    def dynamic_axes(self) -> tuple[Axis, ...]:
        """Empty, or the batch axis, or the batch axis and a sequence axis."""
        return self._type.dynamic_axes

    @property
    def is_sparse(self) -> bool:
        """Whether its values are sparse."""
        return self._type.is_sparse

    @property
    def needs_gradient(self) -> bool:
        """Whether gradients flow back to it."""
        return self._type.needs_gradient

    def has_batch_axis(self) -> bool:
        """Whether it has a value for each sample or sequence of a minibatch."""
        return BATCH_AXIS in self.dynamic_axes

    def has_sequence_axis(self) -> bool:
        """Whether it has a value for each step of a sequence."""
        return len(self.dynamic_axes) > 1

    @property
    def is_input(self) -> bool:
        """Whether it is fed with data."""
        return self.kind == "Input"

    @property
    def is_output(self) -> bool:
        """Whether a function computes it."""
        return self.kind == "Output"

    @property
    def is_placeholder(self) -> bool:
        """Whether it stands in for a variable that is given later."""
        return self.kind == "Placeholder"

    @property
    def is_parameter(self) -> bool:
        """Whether it holds a value that learners change."""
        return self.kind == "Parameter"

    @property
    def is_constant(self) -> bool:
        """Whether it holds a value that no learner changes."""
        return self.kind == "Constant"

    @property
    def owner(self) -> "Function":
        """The primitive function whose output this is."""
        if self.call is None:
            raise RuntimeError(f"{self!r} is not the output of a function")
        return late.Function.of_call(self.call, is_composite=False)

    def as_parameter(self) -> "Parameter":
        """Itself, if it is a parameter; otherwise TypeError."""
        if not isinstance(self, Parameter):
            raise TypeError(f"{self!r} is not a parameter")
        return self

    def as_constant(self) -> "Constant":
        """Itself, if it is a constant; otherwise TypeError."""
        if not isinstance(self, Constant):
            raise TypeError(f"{self!r} is not a constant")
        return self

    def eval(self, *args: Any, **kwargs: Any) -> Any:
        """As `Function.eval`, compiling anew on each call."""
        return late.combine([self]).eval(*args, **kwargs)

    def __repr__(self) -> str:
        """Its kind, name, dynamic axes and shape."""
        marks = {BATCH_AXIS: "#", SEQUENCE_AXIS: "*", UNKNOWN_AXES[0]: "???"}
        axes = ", ".join(marks.get(axis, axis.name) for axis in self.dynamic_axes)
        sizes = " x ".join({-1: "?", -2: "???", -3: "*"}.get(size, str(size)) for size in self.shape)
        return f"{self.kind}({self.name or self.uid!r}, [{axes}], [{sizes}])"

    as_string = __repr__


class Placeholder(Variable):
    """Stands for a variable that is given later."""

    kind = "Placeholder"

    def __init__(self, type: VariableType = VariableType(), name: str = "") -> None:  # noqa: B008
        self._identify(type, name)


class StoredVariable(Variable):
    """A variable that holds its value. That is made on first use, when inferred sizes are known."""

    _storage: Storage | None = None
    _initial: Any

    def _hold(self, initial: Any, shape: Any, dtype: Any, name: str) -> None:
        dtype = as_dtype(dtype)
        if isinstance(initial, Initializer):
            if shape is None:
                raise ValueError("a random initializer needs a shape")
            initial = initial.seeded()
        else:
            initial = numeric_array(initial.toarray() if hasattr(initial, "toarray") else initial, dtype)
        shape = as_shape(initial.shape if shape is None else shape)
        if isinstance(initial, np.ndarray) and initial.ndim:
            if InferredDimension not in shape and initial.squeeze().shape != tuple(size for size in shape if size != 1):
                shape = initial.shape  # as in CNTK
            try:
                initial = initial.reshape(shape) if initial.ndim != len(shape) or -1 not in shape else initial
            except ValueError:
                raise ValueError(f"a value of shape {initial.shape} does not fit the shape {shape}") from None
            if any(size not in (own, InferredDimension) for size, own in zip(shape, initial.shape, strict=True)):
                raise ValueError(f"a value of shape {initial.shape} does not fit the shape {shape}")
            shape, self._storage, initial = initial.shape, Storage.holding(initial), None
        if FreeDimension in shape or shape == UNKNOWN_SHAPE:
            raise ValueError(f"a {self.kind.lower()} cannot have the free or unknown shape {shape}")
        self._initial = initial.copy() if isinstance(initial, np.ndarray) else initial
        self._identify(VariableType(shape, dtype, (), False, self.is_parameter), name)

    @property
    def storage(self) -> Storage:
        """For cntkpy's own modules: the memory that plans read and write. Users have `value`."""
        if self._storage is None:
            if InferredDimension in self.shape:
                raise ValueError(f"{self!r} has no value until its inferred sizes are known: apply it to an input")
            storage = Storage(self.shape, self.dtype)
            if isinstance(self._initial, Initializer):
                self._initial.fill(storage.array)
            else:
                storage.assign(self._initial)
            # Another thread may have got here first.
            self.__dict__.setdefault("_storage", storage)
        assert self._storage is not None
        return self._storage

    @property
    def value(self) -> np.ndarray:
        """A copy of the value. Assign to this property to change it."""
        return self.storage.array.copy()

    @value.setter
    def value(self, value: Any) -> None:
        array = numeric_array(value, self.dtype)
        shape = tuple(
            own if size == InferredDimension else size for size, own in zip(self.shape, array.shape, strict=False)
        )
        if array.shape != shape or array.ndim != len(self.shape):
            raise ValueError(f"a value of shape {array.shape} cannot be assigned to {self!r}")
        self._type = self._type._replace(shape=shape)
        self.__dict__.setdefault("_storage", Storage(shape, self.dtype)).assign(array)

    def set_value(self, value: Any) -> None:
        """The same as assigning to `value`."""
        self.value = value

    def asarray(self) -> np.ndarray:
        """The same as reading `value`."""
        return self.value

    def copied(self, kind: "builtins.type[StoredVariable]") -> "StoredVariable":
        """A parameter or constant with the same name and its own copy of the value."""
        copy = kind.__new__(kind)
        vars(copy).update(vars(self))
        if self._storage is not None:
            copy._storage = Storage.holding(self._storage.array)
        copy._identify(self._type._replace(needs_gradient=copy.is_parameter), self.name)
        return copy


class Parameter(StoredVariable):
    """A trainable tensor. `init` is a number, an array or an initializer; the default is zeros.

    >>> C.Parameter((2,), init=0.5).value.tolist()
    [0.5, 0.5]
    """

    kind = "Parameter"
    learning_rate_multiplier = 1.0  # as NDL gives it; a learner reads it before its first step

    def __init__(
        self,
        shape: Any = None,
        init: Any = None,
        dtype: Any = DEFAULT_DTYPE,
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        resolve_device(device)
        self._hold(0 if init is None else init, shape, dtype, name)


class Constant(StoredVariable):
    """A tensor that training leaves alone.

    >>> C.Constant(2, (3,)).value.tolist()
    [2.0, 2.0, 2.0]
    """

    kind = "Constant"

    def __init__(
        self,
        value: Any = None,
        shape: Any = None,
        dtype: Any = DEFAULT_DTYPE,
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        resolve_device(device)
        self._hold(0 if value is None else value, shape, dtype, name)
