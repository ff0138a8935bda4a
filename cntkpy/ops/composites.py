"""Operations that are made of others, which CNTK shows as blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from cntkpy._graph.calls import BLOCK, Body, Call
from cntkpy._graph.function import Function, as_operands
from cntkpy._graph.inference import settle_types
from cntkpy._graph.variables import InferredDimension, Placeholder
from cntkpy._graph.walk import calls_under, flow_of


def composite(
    op_name: str, definition: Callable[..., Function], operands: Sequence[Any], name: str = "", **attributes: Any
) -> Function:
    """``definition(*operands)`` as one block. The attributes only describe it."""
    variables = as_operands(op_name, operands)
    placeholders = tuple(Placeholder(variable._type, variable.name) for variable in variables)
    try:
        root = definition(*placeholders)._call
    except ValueError as error:
        raise ValueError(f"{op_name}: {error}") from None
    call = Call(BLOCK, variables, attributes, name, Body(op_name, root, placeholders))
    call.types = [output._type for output in root.outputs]
    if any(InferredDimension in variable.shape for variable in variables):
        # What the body makes of an inferred size has to reach the parameter itself.
        within = {call, *calls_under(root, into_blocks=True)}
        settle_types(flow_of(call.outputs, within), within)
    return Function.of_call(call)
