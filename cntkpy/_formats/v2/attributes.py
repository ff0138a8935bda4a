"""`Function.attributes`: a call's settings under the names that a model file has for them."""

from typing import Any

from cntkpy._formats.dictionary import StoredAxis, StoredShape
from cntkpy._formats.v2.operations import LAYOUTS
from cntkpy._formats.v2.writing import stored_attributes
from cntkpy._graph.calls import Call
from cntkpy._graph.generators import current_attributes
from cntkpy._graph.user_function import USER_FUNCTION
from cntkpy._graph.variables import UNKNOWN_SHAPE
from cntkpy.ops.sliding import CONVOLUTION, Settings

_IN_PYTHON_ORDER = ("sharing", "autoPadding")


def _plain(value: Any, rank: int) -> Any:
    if isinstance(value, StoredShape):
        return tuple(value)
    if isinstance(value, StoredAxis):
        index, name, is_ordered = value
        index = index % rank if rank else index
        order = "ordered" if is_ordered else "unordered"
        return (order, "static", index) if name.startswith("static") else (order, "dynamic", name)
    return [_plain(item, rank) for item in value] if isinstance(value, list) else value


def public_attributes(call: Call) -> dict[str, Any]:
    """An operation that CNTK has no primitive for shows its Python arguments."""
    if call.operation is USER_FUNCTION:
        return call.attributes["definition"].instance.attributes
    if (layout := LAYOUTS.get(call.operation.name)) is None:
        return current_attributes(call)
    if call.operation is CONVOLUTION and UNKNOWN_SHAPE not in (shapes := [x.shape for x in call.operands]):
        settings = Settings(**call.attributes).spelt_out(shapes[0], len(shapes[1]))._asdict()
        layout = layout._replace(outgoing=lambda attributes, call: settings)
    stored = stored_attributes(layout, call)
    # Only for a slice does CNTK resolve the axes that count from the other end.
    is_resolved = call.operation.name == "Slice" and call.operands[0].shape != UNKNOWN_SHAPE
    rank = len(call.operands[0].shape) if is_resolved else 0
    return {key: _plain(value[::-1] if key in _IN_PYTHON_ORDER else value, rank) for key, value in stored.items()}
