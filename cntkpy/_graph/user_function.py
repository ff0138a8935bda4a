"""Operations that users write in Python."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.axis import axes_of, checked_dynamic_axes
from cntkpy._graph.calls import Call, Context, Operation
from cntkpy._graph.function import Function, as_composite, as_variable
from cntkpy._graph.pickling import reduced
from cntkpy._graph.user_calls import UserCall, decides_sizes
from cntkpy._graph.variables import UNKNOWN_SHAPE, Placeholder, Variable, VariableType, as_dtype, as_shape

FACTORIES: dict[str, Callable[..., Any]] = {}
_LINKS = ("_bound_call", "_given_inputs", "_evaluation", "_shortcuts")


def output_variable(shape: Any, dtype: Any, dynamic_axes: Any, needs_gradient: bool = True, name: str = "") -> Variable:
    """Describes a result, for `UserFunction.infer_outputs`.

    >>> C.output_variable(3, np.float32, [C.Axis.default_batch_axis()]).shape
    (3,)
    """
    dtype = None if dtype is None else as_dtype(dtype)
    return Placeholder(
        VariableType(as_shape(shape), dtype, checked_dynamic_axes(dynamic_axes), False, needs_gradient), name
    )


def user_function(user_func: Function) -> Function:
    """The graph that ends in a `UserFunction`. See there for an example."""
    return as_composite(user_func)


class UserFunction(Function):
    """An operation in Python. It runs inside the plan, once for each minibatch, or for each step of a recurrence.

    A subclass has `infer_outputs`, `forward` and, if gradients are to pass, `backward`. They get and give data as
    `eval` does: arrays, and lists of arrays for sequences; with `as_numpy=False` they get a `Value` instead.

    >>> class Cube(C.functions.UserFunction):
    ...     def infer_outputs(self):
    ...         x = self.inputs[0]
    ...         return [C.output_variable(x.shape, x.dtype, x.dynamic_axes)]
    ...     def forward(self, x, device=None, outputs_to_retain=None):
    ...         return x, x**3
    ...     def backward(self, x, gradient):
    ...         return 3 * x**2 * gradient
    >>> x = C.input_variable(2, needs_gradient=True)
    >>> C.user_function(Cube([x])).grad({x: [[1, 2]]}).tolist()
    [[3.0, 12.0]]
    """

    _is_composite = False
    _bound_call: Call | None = None
    # The inputs until there is a call, and while `infer_outputs` is asked about other types than the call's.
    _given_inputs: list[Variable] | None = None

    def __init__(
        self, inputs: Iterable[Any], as_numpy: bool = True, attributes: Mapping[str, Any] | None = None, name: str = ""
    ) -> None:
        self._given_inputs, self.as_numpy = [as_variable(x) for x in inputs], as_numpy
        self._given_attributes, self._given_name = dict(attributes or {}), name

    @property
    def _call(self) -> Call:  # type: ignore[override]
        # Made on first use, since `infer_outputs` may need what a subclass sets after calling `__init__`.
        if self._bound_call is None:
            if self._given_inputs is None:
                raise RuntimeError(f"{type(self).__name__} is used before it has called UserFunction.__init__")
            inputs = self._given_inputs
            outputs = self._declared_outputs(inputs)
            attributes = {"definition": Definition(self)}
            self._bound_call = Call(USER_FUNCTION, inputs, attributes, self._given_name, output_count=len(outputs))
            self._bound_call.types, self._given_inputs = _types_of(outputs, inputs), None
            self._bound_call.output_names = tuple(output.name for output in outputs)
        return self._bound_call

    def _declared_outputs(self, inputs: list[Variable]) -> list[Variable]:
        before, self._given_inputs = self._given_inputs, inputs
        try:
            outputs = list(self.infer_outputs())
        except AttributeError as error:  # which would pass for the lack of the property that led here
            raise RuntimeError(f"{type(self).__name__}.infer_outputs failed: {error}") from error
        finally:
            self._given_inputs = before
        if not outputs or not all(isinstance(output, Variable) for output in outputs):
            raise TypeError(f"{type(self).__name__}.infer_outputs must return output variables, not {outputs}")
        return outputs

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "dynamic_axes", "is_sparse", "needs_gradient"):
            return super().__getattr__(name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self._call, instance_of)

    def _inputs(self, stored_order: bool = False) -> list[Variable]:
        return self._call.operands if self._given_inputs is None else self._given_inputs

    @property
    def name(self) -> str:
        """The name that it was given, or ""."""
        return self._given_name if self._bound_call is None else self._bound_call.name

    @name.setter
    def name(self, name: str) -> None:
        self._given_name = name
        if self._bound_call is not None:
            self._bound_call.name = name

    @property
    def attributes(self) -> dict[str, Any]:
        return self._given_attributes

    @classmethod
    def _op_name(cls) -> str:
        return f"{cls.__module__}.{cls.__name__}"

    @property
    def op_name(self) -> str:
        """The key for `register_udf_deserialize_callback`: module and class, unless a subclass says otherwise."""
        return self._op_name()

    def eval(self, *args: Any, **kwargs: Any) -> Any:
        return as_composite(self).eval(*args, **kwargs)

    def infer_outputs(self) -> Sequence[Variable]:
        """An `output_variable` for each result, given the types of `self.inputs`."""
        raise NotImplementedError(f"{type(self).__name__} needs an infer_outputs method")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """``forward(arguments, device, outputs_to_retain)`` returns a state for `backward`, and the result.

        `arguments` is the data of the only input, or a tuple for several. With several results it is
        ``forward(arguments, outputs, device, outputs_to_retain)``, which fills in `outputs` and returns the state.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        """``backward(state, root_gradients)`` returns the gradient of the only input.

        With several inputs it is ``backward(state, root_gradients, variables)``, which fills in `variables`; those
        left at None get zeros. With several results, `root_gradients` is a dictionary.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a backward method for a gradient to pass through it")

    def clone(self, cloned_inputs: Sequence[Variable]) -> UserFunction:  # type: ignore[override]
        """The same operation on other inputs.

        It is constructed anew if the constructor takes just the inputs and `name`, and otherwise copied shallowly.
        """
        names = list(inspect.signature(type(self)).parameters)
        if names[len(cloned_inputs) :] == ["name"]:
            return type(self)(*cloned_inputs, name=self.name)  # type: ignore[arg-type, misc]
        duplicate = _revived(type(self), _own_state(self)).instance
        duplicate._given_inputs = list(cloned_inputs)
        return duplicate

    def serialize(self) -> Any:
        """A dictionary of what `deserialize` needs, for model files."""
        return {}

    @staticmethod
    def deserialize(inputs: list[Variable], name: str, state: dict[str, Any]) -> UserFunction:
        """The function that a model file describes."""
        raise NotImplementedError("a user function needs a static deserialize method to be loaded")


class Definition(NamedTuple):
    """The user's object, as an attribute of a call. A cloned call shares it until it needs one of its own."""

    instance: UserFunction

    @property
    def op_name(self) -> str:
        return self.instance.op_name

    def __reduce__(self) -> tuple[Any, ...]:
        return _revived, (type(self.instance), _own_state(self.instance))


def _own_state(instance: UserFunction) -> dict[str, Any]:
    return {key: value for key, value in vars(instance).items() if key not in _LINKS}


def _revived(kind: type[UserFunction], state: dict[str, Any]) -> Definition:
    instance = object.__new__(kind)
    vars(instance).update(state)
    return Definition(instance)


def instance_of(call: Call) -> UserFunction:
    """The user's object whose inputs and outputs are those of the call."""
    instance = call.attributes["definition"].instance
    if instance._bound_call is not call:
        instance = instance if instance._bound_call is None else instance.clone(list(call.operands))
        instance._bound_call, instance._given_inputs = call, None
        call.attributes["definition"] = Definition(instance)
    return instance


def _types_of(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> list[VariableType]:
    any_needs = any(x.needs_gradient for x in inputs)
    return [x._type._replace(needs_gradient=x.needs_gradient and any_needs, is_sparse=False) for x in outputs]


def _result_types(call: Call, types: Sequence[VariableType], variables: Sequence[Variable]) -> list[VariableType]:
    inputs = [x if x._type == type else Placeholder(type, x.name) for x, type in zip(variables, types, strict=True)]
    instance = call.attributes["definition"].instance
    try:
        instance = instance if instance._bound_call in (call, None) else instance.clone(inputs)
        outputs = instance._declared_outputs(inputs)
    except Exception:
        # Round a recurrence, it is asked again once the shapes are known.
        if any(type.shape == UNKNOWN_SHAPE for type in types):
            return [VariableType()] * len(call.types)
        raise
    if len(outputs) != len(call.types):
        raise ValueError(f"{call.op_name} had {len(call.types)} outputs, and now declares {len(outputs)}")
    return _types_of(outputs, inputs)


def _lower(context: Context, *operands: ir.Node, definition: Definition) -> list[ir.Node]:
    call, instance = context.call, instance_of(context.call)
    types = [
        variable._type._replace(shape=node.shape, dtype=node.dtype.type, dynamic_axes=axes_of(node.rows))
        for variable, node in zip(call.operands, operands, strict=True)
    ]
    results = [x._replace(dtype=x.dtype or np.float32) for x in _result_types(call, types, call.operands)]
    return UserCall(instance, types, results, context.is_training).lower(operands, context.preparation)


USER_FUNCTION = Operation(
    "UserFunction",
    _lower,
    mixes_types=True,
    takes_context=True,
    prepares=lambda call: decides_sizes([x._type for x in call.operands], call.types),
    result_types=_result_types,
)


def serialized(call: Call) -> dict[str, Any]:
    """What a model file holds as the `user_defined_state` of a call."""
    instance = instance_of(call)
    kind, state = type(instance), instance.serialize()
    return {
        "class": kind.__name__,
        "module": kind.__module__,
        "op_name": instance.op_name,
        "state": state,
        "version": 1,
    }


def _subclasses(kind: type[UserFunction]) -> Iterator[type[UserFunction]]:
    """Newest first: a notebook may have defined a class more than once."""
    for subclass in reversed(kind.__subclasses__()):
        yield subclass
        yield from _subclasses(subclass)


def deserialized(inputs: Sequence[Variable], name: str, record: Mapping[str, Any]) -> Function:
    """The inverse of `serialized`. Only classes that the program has defined or imported itself are considered."""
    factory = FACTORIES.get(record["op_name"])
    if factory is None:
        wanted = record["module"], record["class"]
        kind = next((kind for kind in _subclasses(UserFunction) if (kind.__module__, kind.__name__) == wanted), None)
        if kind is None:
            raise ValueError(
                f"the model has a user function of class {wanted[1]!r} from module {wanted[0]!r}: import that module "
                f"first, or call Function.register_udf_deserialize_callback({record['op_name']!r}, ...)"
            )
        factory = kind.deserialize
    return as_composite(factory(list(inputs), name, record["state"]))
