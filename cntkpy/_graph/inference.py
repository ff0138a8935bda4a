"""The types of calls' results, found by lowering each call on stand-ins for its operands."""

from collections.abc import Sequence
from contextlib import suppress
from math import lcm, prod
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.axis import UNKNOWN_AXES, UNKNOWN_ROWS, axes_of, rows_of
from cntkpy._graph.calls import Call, Context, Output, Shape
from cntkpy._graph.preparation import Preparation
from cntkpy._graph.variables import (
    MAX_RANK,
    UNKNOWN_SHAPE,
    FreeDimension,
    InferredDimension,
    StoredVariable,
    Variable,
    VariableType,
)
from cntkpy._graph.walk import Flow

# An open size is tried at two multiples of this many-divisor number. A size of the result that differs is open too.
_TRIAL_UNIT = 5040
_MOST_REMEMBERED = 1024
_remembered: dict[object, list[VariableType]] = {}
_MOST_ROUNDS = 64


def completed_shapes(call: Call, shapes: Sequence[Shape], variables: Sequence[Variable]) -> Sequence[Shape]:
    """Fill in the sizes that the operation determines. Those of parameters and constants are fixed for good."""
    if call.operation.complete_shapes is None or all(size > 0 for shape in shapes for size in shape):
        return shapes
    shapes = call.operation.complete_shapes(*shapes, **call.attributes)
    for variable, shape in zip(variables, shapes, strict=True):
        if isinstance(variable, StoredVariable) and InferredDimension in variable.shape and FreeDimension not in shape:
            variable._type = variable._type._replace(shape=shape)
    return shapes


def lower_call(context: Context, operands: Sequence[ir.Node], dtype: Any) -> tuple[ir.Node, ...]:
    operation = context.call.operation
    if not operation.mixes_types:
        operands = [ir.cast(node, dtype) for node in operands]
    result = operation.lower(*[context] * operation.takes_context, *operands, **context.call.attributes)
    return (result,) if isinstance(result, ir.Node) else tuple(result)


def operand_dtype(call: Call, types: Sequence[VariableType]) -> Any:
    """The type in which a call computes; None if unknown. What is made of constants alone adapts to the rest."""
    firm = {type.dtype for type in types if type.dynamic_axes or type.needs_gradient}
    if len(firm - {None}) > 1 and not call.operation.mixes_types:
        raise ValueError("the operands mix float32 and float64")
    if firm:
        return next(iter(firm - {None}), None)
    return np.float64 if any(type.dtype is np.float64 for type in types) else np.float32


def label_of(call: Call) -> str:
    return call.op_name + (f" {call.name!r}" if call.name else "") + f" of {', '.join(map(repr, call.operands))}"


def explain(call: Call, error: Exception) -> Exception:
    """The error, with the operation and its operands named."""
    kind = next((kind for kind in (TypeError, ir.AxisError) if isinstance(error, kind)), ValueError)
    label = f"{label_of(call)}: "
    return kind(label + str(error).removeprefix(label))


def result_types(
    call: Call, types: Sequence[VariableType], variables: Sequence[Variable], guess: bool = False
) -> list[VariableType]:
    """The results' types, given the operands' types and the variables that they are outside of any block."""
    if call.operation.result_types:
        return call.operation.result_types(call, types, variables)
    is_pure = call.operation.remembers_types or not call.operation.takes_context
    # Open sizes are left out, since inferring them changes parameters.
    is_kept = is_pure and all(min(type.shape, default=1) > 0 for type in types)
    key = (call.operation, repr(call.attributes), *types) if is_kept else None
    if found := _remembered.get(key):
        return list(found)
    try:
        found = _result_types(call, types, variables, guess)
    except (TypeError, ValueError) as error:
        raise explain(call, error) from None
    if is_kept:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = found
    return list(found)


def _result_types(
    call: Call, types: Sequence[VariableType], variables: Sequence[Variable], guess: bool
) -> list[VariableType]:
    operation, dtype = call.operation, operand_dtype(call, types)
    needs_gradient = any(type.needs_gradient for type in types)
    leading = types if operation.axes_from is None else [types[operation.axes_from]]
    sequence_axes = next((type.dynamic_axes for type in leading if len(type.dynamic_axes) > 1), UNKNOWN_AXES)
    if any(type.shape == UNKNOWN_SHAPE for type in types):
        shape = operation.guess_shape(*types, **call.attributes) if guess and operation.guess_shape else None
        axes = sequence_axes if guess else UNKNOWN_AXES
        return [VariableType(UNKNOWN_SHAPE if shape is None else shape, dtype, axes, False, needs_gradient)] * len(
            call.types
        )

    shapes = completed_shapes(call, [type.shape for type in types], variables)
    open_sizes = {size for shape in shapes for size in shape if size < 0}
    unit = lcm(_TRIAL_UNIT, operation.trial_unit(**call.attributes) or 1) if operation.trial_unit else _TRIAL_UNIT

    def tried(free: int, inferred: int) -> list[ir.Type]:
        operands: list[ir.Node] = []
        for type, shape in zip(types, shapes, strict=True):
            rows = rows_of(type.dynamic_axes)
            stand_in = ir.Type(
                np.dtype(type.dtype or dtype or np.float32),
                tuple(size if size > 0 else free if size == FreeDimension else inferred for size in shape),
                rows_of(sequence_axes) if rows == UNKNOWN_ROWS else rows,
                type.is_sparse,
            )
            operands.append(ir.feed(len(operands), stand_in))
        context = Context(call, False, [], Preparation(free), is_trial=True)
        results = [node.type for node in lower_call(context, operands, dtype or np.float32)]
        if context.preparation.has_measured:
            open_sizes.add(FreeDimension)
        return results

    base = tried(unit, unit)
    all_moved = tried(2 * unit, 2 * unit) if open_sizes else base
    free_moved = all_moved if FreeDimension in open_sizes else base
    if len(open_sizes) > 1:
        with suppress(ValueError):  # the operation ties an inferred size to a free one
            free_moved = tried(2 * unit, unit)
    found = []
    for first, second, third in zip(base, all_moved, free_moved, strict=True):
        shape = tuple(
            size if size == moved else InferredDimension if size == if_free else FreeDimension
            for size, moved, if_free in zip(first.shape, second.shape, third.shape, strict=True)
        )
        if len(shape) > MAX_RANK:
            raise ValueError(f"the result has {len(shape)} axes; the limit is {MAX_RANK}")
        own_dtype = first.dtype.type if dtype or operation.mixes_types else None
        found.append(VariableType(shape, own_dtype, axes_of(first.rows), first.sparse, needs_gradient))
    return found


def infer_types(
    flow: Flow, within: set[Call] | None = None, given: dict[Variable, VariableType] | None = None
) -> dict[Variable, VariableType]:
    """The type of every variable of the flow. `given` overrides those of some variables.

    Round a recurrence, shapes are first guessed from the operands that come from outside it, then refined until
    they stop changing. A state of which that says nothing starts with the shape of its initial value.
    """
    origins: dict[Variable, Variable] = {}
    types, computed = {}, []
    for variable in flow.order:
        origins[variable] = origins[flow.aliases[variable]] if variable in flow.aliases else variable
        if given and variable in given:
            types[variable] = given[variable]
        elif variable in flow.aliases or (variable.call and (within is None or variable.call in within)):
            types[variable] = VariableType()
            computed.append(variable)
        else:
            types[variable] = variable._type
    guess = bool(flow.cuts) and sum(type.shape == UNKNOWN_SHAPE for type in types.values()) == len(computed)

    def current(variable: Variable) -> VariableType:
        # A parameter's shape may just have been inferred.
        return origins[variable]._type if isinstance(origins[variable], StoredVariable) else types[variable]

    seen: dict[Variable, object] = {}
    seeded: set[Variable] = set()
    # An error that comes of a wrong guess goes away in a later round.
    errors: dict[Variable, ValueError] = {}
    for _ in range(_MOST_ROUNDS):
        changed = False
        for variable in computed:
            if variable in flow.aliases:
                type = current(flow.aliases[variable])
            else:
                assert isinstance(variable, Output)
                operands = variable.call.operands
                operand_types = [current(operand) for operand in operands]
                if variable in seeded and operand_types[0].shape == UNKNOWN_SHAPE:
                    operand_types[0] = operand_types[0]._replace(shape=operand_types[1].shape)
                if seen.get(variable) == operand_types:
                    continue
                seen[variable] = operand_types
                errors.pop(variable, None)
                if variable in flow.cuts and operand_types[0].shape == UNKNOWN_SHAPE:
                    # The placeholder that the source replaced may have declared its shape.
                    operand_types = [operand_types[0]._replace(shape=variable.shape), *operand_types[1:]]
                try:
                    found = result_types(variable.call, operand_types, [origins[x] for x in operands], guess)
                except ValueError as error:
                    if not flow.cuts:
                        raise
                    errors[variable] = error
                    vague = [x._replace(shape=UNKNOWN_SHAPE) if x.dynamic_axes else x for x in operand_types]
                    found = result_types(variable.call, vague, [origins[x] for x in operands], guess)
                type = found[variable.index]
            changed |= type != types[variable]
            types[variable] = type
        if guess and not changed:
            starts = {x: current(x.call.operands[1]).shape for x in computed if x.call and x in flow.cuts - seeded}
            if unknown := [x for x, shape in starts.items() if types[x].shape == UNKNOWN_SHAPE != shape]:
                seeded.add(max(unknown, key=lambda delay: prod(starts[delay])))
                continue
        if not (changed and flow.cuts):
            break
    else:
        raise next(iter(errors.values()), ValueError("the shapes in a recurrence keep growing from step to step"))
    if errors:
        raise next(iter(errors.values()))
    return {variable: current(variable) for variable in computed}


def settle_types(flow: Flow, within: set[Call] | None = None) -> None:
    for variable, type in infer_types(flow, within).items():
        variable._type = type
