"""Blocks that CNTK makes, for which we have one faster operation."""

from typing import Any

from cntkpy._formats.v2 import fields
from cntkpy._formats.v2.forms import FORMS
from cntkpy._graph.calls import Body
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import calls_under

_SELECTION = {"GatherPacked", "PackedIndex", "ReconcileDynamicAxis", "Where"}


def recognised(body: Body, stored: dict[str, Any]) -> tuple[list[Variable], dict[str, Any]] | None:
    """The operands, as placeholders of the body, and the attributes of our operation of the block's name.

    Users name blocks too, so a name is believed only with CNTK's prefix, its attributes or its very operations.
    """
    if body.op_name not in FORMS:
        return None
    calls = list(calls_under(body.root))
    inner, operands = {call.operation.name: call for call in calls}, list(body.placeholders)
    if body.op_name == "CrossEntropyWithSoftmax" and len(calls) == 3 and body.root.operation.name == "Minus":
        total, product = inner.get("ReduceElements"), inner.get("TransposeTimes")
        is_plain = total and product and total.attributes["reduction"] == "LogSum" and len(operands[0].shape) == 1
        if is_plain and total and product and body.root.operands == [*total.outputs, *product.outputs]:
            is_paired = set(product.operands) == set(operands) and total.operands == product.operands[:1]
            return (product.operands, {"axis": -1}) if is_paired and len(operands) == 2 else None
    if len(operands) != 1:
        return None
    match body.op_name:
        case "Sequence::IsFirst" | "Sequence::IsLast" | "Sequence::Softmax":
            return operands, {}
        case "Sequence::ReduceElements" if inner.keys() == {"ReduceElements", "UnpackSequence"}:
            return operands, {"reduction": inner["ReduceElements"].attributes["reduction"]}
        case "Sequence::Slice" if len(calls) == 5 and inner.keys() > _SELECTION:
            [delay] = inner.keys() - _SELECTION
            steps = inner[delay].attributes["offset"]
            return operands, {"begin": 0, "end": steps} if delay == "PastValue" else {"begin": -steps, "end": 0}
        case "LocalResponseNormalization" | "LogSoftmax" | "Softmax":
            layout = FORMS[body.op_name].layout.fields
            if stored.keys() == {field.key for field in layout}:
                return operands, fields.read(layout, stored)
    return None
