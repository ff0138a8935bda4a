"""Declared types of variables, and the parameters of the Python functions that define a `Function`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_origin

import numpy as np

from cntkpy._graph.axis import BATCH_AXIS, SEQUENCE_AXIS, UNKNOWN_AXES
from cntkpy._graph.record import Record
from cntkpy._graph.variables import UNKNOWN_SHAPE, Placeholder, Variable


class DeclaredType(Record):
    """What ``Tensor[3]`` and the like give: the keywords for an `input_variable`."""

    @staticmethod
    def of(variable: Variable) -> DeclaredType:
        return DeclaredType({key: value for key, value in variable._type._asdict().items() if value is not None})

    def __call__(self) -> None:
        raise TypeError(f"{self} is a type; input_variable(**{self}) makes a variable of it")

    def __str__(self) -> str:
        shape, dtype, axes = self.shape, self.get("dtype"), tuple(self.dynamic_axes)
        precision = f"np.{np.dtype(dtype)}" if dtype else "float"
        if shape in (UNKNOWN_SHAPE, ()):
            text = "tensor" if shape else precision
        else:
            kind = "Sparse" if self.is_sparse else "" if axes else "Parameter"
            text = f"{kind}Tensor[{','.join([precision] * (dtype is np.float64) + list(map(str, shape)))}]"
        if axes == UNKNOWN_AXES or SEQUENCE_AXIS in axes:
            return f"Sequence[{text}]"
        return f"SequenceOver[{axes[1].name}][{text}]" if axes[1:] else text


def declared_type(annotation: Any) -> DeclaredType | None:
    """The type that an annotation declares, if any. A number type declares a scalar for each sample."""
    if get_origin(annotation) is Sequence:
        raise TypeError(f"{annotation} is Python's Sequence; use the one in layers.typing")
    if annotation is float:
        return DeclaredType(shape=(), is_sparse=False, dynamic_axes=[BATCH_AXIS])
    if isinstance(annotation, type) and issubclass(annotation, np.floating):
        return DeclaredType(shape=(), dtype=annotation, is_sparse=False, dynamic_axes=[BATCH_AXIS])
    return annotation if isinstance(annotation, DeclaredType) else None


def argument_of(annotation: Any, name: str) -> Variable:
    """An input of the declared type, or a placeholder if no shape is declared."""
    declared = declared_type(annotation)
    if declared is None or declared.shape == UNKNOWN_SHAPE:
        return Placeholder(name=name)
    return Variable(**declared, name=name)


def required_parameters(definition: Callable[..., Any]) -> list[str]:
    """The names of a Python function's positional parameters that have no default."""
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(definition).parameters.values()
    return [
        parameter.name for parameter in parameters if parameter.kind in kinds and parameter.default is parameter.empty
    ]


def arguments_for(definition: Callable[..., Any]) -> tuple[Variable, ...]:
    """A variable for each required parameter of a Python function, as it is annotated."""
    annotations = getattr(definition, "__annotations__", {})
    scope = getattr(definition, "__globals__", {})
    arguments = []
    for name in required_parameters(definition):
        annotation = annotations.get(name)
        if isinstance(annotation, str) and annotation.partition("[")[0].endswith(_TYPE_NAMES):
            annotation = eval(annotation, scope)  # `from __future__ import annotations` left it as text
        arguments.append(argument_of(annotation, name))
    return tuple(arguments)


_TYPE_NAMES = ("Tensor", "Sequence", "SequenceOver", "float", "float32", "float64")


def match_arguments[Parameter](
    parameters: Sequence[Parameter], names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[Parameter, Any]:
    """Pair each parameter with its positional or named argument."""
    matched = dict(zip(parameters, args, strict=False))
    for parameter, name in list(zip(parameters, names, strict=True))[len(args) :]:
        if name in kwargs:
            matched[parameter] = kwargs[name]
    if not len(matched) == len(parameters) == len(args) + len(kwargs):
        raise TypeError(f"the function takes {list(parameters)}; got {len(args)} arguments and {list(kwargs)}")
    return matched


def check_argument(parameter: Variable, argument: Variable) -> None:
    """An input takes what ends in its shape, as far as both are known; a placeholder takes anything."""
    wanted, shape = parameter.shape, argument.shape
    if parameter.is_placeholder or shape == UNKNOWN_SHAPE:
        return
    pairs = zip(shape[::-1], wanted[::-1], strict=False)
    if len(shape) < len(wanted) or any(size != want and min(size, want) > 0 for size, want in pairs):
        raise TypeError(f"{parameter!r} is a {parameter.type}, and cannot be given a {argument.type}")


def Signature(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    """A decorator that annotates a Python function's parameters, for `Function` to read.

    >>> from cntkpy.layers.typing import Signature, Tensor
    >>> print(C.Function(Signature(Tensor[3])(lambda x: -x)))
    Negate(x: Tensor[3]) -> Tensor[3]
    """

    def annotate(definition: Any) -> Any:
        names = required_parameters(definition)
        if definition.__annotations__.keys() & names:
            raise ValueError(f"the parameters of {definition.__name__} have annotations already")
        definition.__annotations__.update(match_arguments(names, names, args, kwargs))
        return definition

    return annotate
