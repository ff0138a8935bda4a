"""Putting a graph together from CNTK's primitive operations, in any order. Both kinds of model file use this."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cntkpy._core.storage import Storage
from cntkpy._formats.dictionary import ModelFileError
from cntkpy._formats.v2 import fields
from cntkpy._formats.v2.forms import AS_OPERANDS, COMPOSITIONS, is_sequence_axis
from cntkpy._formats.v2.operations import LAYOUTS, SYNONYMS, Layout, check_operand_count
from cntkpy._graph.calls import BLOCK, OPERATIONS, Body, Call
from cntkpy._graph.inference import settle_types
from cntkpy._graph.variables import Constant, Parameter, Placeholder, StoredVariable, Variable
from cntkpy._graph.walk import DELAYS, REVERSED, calls_under, flow_of


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Whatever goes wrong with what a file says is the file's fault."""
    try:
        yield
    except ModelFileError:
        raise
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(f"{what} is damaged or not supported: {error}") from error


def holding(value: np.ndarray, dtype: Any, multiplier: float | None, name: str = "") -> StoredVariable:
    """A parameter with that learning-rate multiplier, or without one a constant.

    A file's arrays are not aligned, for which the constructors would copy them twice.
    """
    variable: StoredVariable
    if multiplier is None:
        variable = Constant(shape=value.shape, dtype=dtype, name=name)
    else:
        variable = Parameter(value.shape, dtype=dtype, name=name)
        variable.learning_rate_multiplier = multiplier
    variable._storage = Storage(variable.shape, variable.dtype)
    variable._storage.assign(value)
    return variable


def call_of(name: str, operands: Sequence[Variable], stored: Mapping[str, Any], call_name: str) -> Call:
    """The call, with its types yet to be found, for one of CNTK's primitives with its operands in CNTK's order."""
    name, operands = SYNONYMS.get(name, name), list(operands[::-1] if name in REVERSED else operands)
    layout = LAYOUTS.get(name, Layout())
    attributes = layout.incoming(fields.read(layout.fields, stored))
    count, keys = AS_OPERANDS.get(name, (len(operands), ()))
    for key, operand in zip(keys, operands[count:], strict=False):
        attributes[key] = fields.within(int(fields.expect(operand, StoredVariable).value.item()), 0, fields.MAX_COUNT)
    del operands[count:]
    if name == "BatchNormalization" and len(operands) == 5:
        operands.append(Constant(0, dtype=operands[1].dtype))
    check_operand_count(name, len(operands))
    if name == "ReduceElements" and any(map(is_sequence_axis, attributes["axes"])):
        name, attributes = "Sequence::ReduceElements", {"reduction": attributes["reduction"]}
    if name in COMPOSITIONS:
        inner = tuple(Placeholder() for _ in operands)
        return Call(BLOCK, operands, {}, call_name, Body(name, COMPOSITIONS[name](*inner, **attributes)._call, inner))
    return Call(OPERATIONS[name], operands, attributes, call_name)


class Assembly:
    """Variables by their keys. A placeholder holds the key of an output until that is made."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.calls: list[Call] = []
        self._replaced: dict[Variable, Variable] = {}

    def define(self, key: str, variable: Variable) -> None:
        if earlier := self.variables.get(key):
            if not earlier.is_placeholder or variable.is_placeholder:
                raise ModelFileError(f"it is damaged: there are two variables called {key!r}")
            self._replaced[earlier] = variable
        self.variables[key] = variable

    def finish(self, root: Call) -> None:
        """Close the loops, and find every type."""
        for call in self.calls:
            if call.operation.name in DELAYS and call.operands[0] in self._replaced:
                call.types = [call.operands[0]._type]
            call.operands = [self._replaced.get(operand, operand) for operand in call.operands]
        for placeholder, variable in self._replaced.items():
            if variable.call and variable.call.operation.name in DELAYS and min(placeholder.shape, default=1) > 0:
                variable._type = placeholder._type
        _check_blocks(root)
        settle_types(flow_of(root.outputs))


def _check_blocks(root: Call) -> None:
    """Each call belongs to one body, which reads nothing but its own placeholders, parameters and constants."""
    seen: set[Call] = set()
    bodies: list[Body | None] = [None]
    for body in bodies:
        own = set(body.placeholders) if body else set()
        for call in calls_under(body.root if body else root):
            leaves = [x for x in call.operands if x.call is None and not isinstance(x, StoredVariable)]
            if call in seen or (body and not own.issuperset(leaves)):
                raise ValueError(f"{call.op_name} {call.uid} crosses the border of a block")
            seen.add(call)
            if call.body:
                bodies.append(call.body)
