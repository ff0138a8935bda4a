"""A node that stands for an operation of some other runtime."""

from collections.abc import Sequence
from typing import Any, NoReturn

from cntkpy._graph.calls import Call, Operation
from cntkpy._graph.function import Function, apply, combine
from cntkpy._graph.variables import Variable, VariableType, as_dtype, as_shape

__all__ = ["custom_proxy_op"]


def _refuse(*operands: Any, custom_op: str, **attributes: Any) -> NoReturn:
    raise ValueError(f"it only holds the place of {custom_op!r}, and cannot be computed")


def _declared_type(call: Call, types: Sequence[VariableType], variables: Sequence[Variable]) -> list[VariableType]:
    axes = max((type.dynamic_axes for type in types), key=len)
    return [VariableType(call.attributes["shape"], call.attributes["dtype"], axes)]


_PROXY = Operation("CustomProxyOp", _refuse, mixes_types=True, result_types=_declared_type)


def custom_proxy_op(
    custom_op: str, output_shape: Any, output_data_type: Any, *operands: Any, name: str = ""
) -> Function:
    """A node with the given result type, for a graph that is to run elsewhere. As in CNTK, it cannot be evaluated.

    >>> C.custom_proxy_op("quantized_times", 4, np.float32, C.input_variable(2), C.parameter((2, 4))).shape
    (4,)
    """
    attributes = {"custom_op": custom_op, "shape": as_shape(output_shape), "dtype": as_dtype(output_data_type)}
    return apply(_PROXY, combine(*operands).outputs, name, **attributes)
