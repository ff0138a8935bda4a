"""What our files say beyond ONNX, in metadata that other programs ignore.

ONNX has no sequences of unequal length, so an operation on them takes several nodes of index arithmetic. The last of
those has a note that names the operation and its operands, and reading takes that short cut.
"""

import json
from typing import Any

_KEY = "cntkpy"


def write_note(message: Any, **note: Any) -> None:
    message.metadata_props.add(key=_KEY, value=json.dumps(note))


def note_of(message: Any) -> dict[str, Any]:
    """That of a node, an input or an output; empty if it has none."""
    for entry in message.metadata_props:
        if entry.key == _KEY:
            try:
                return dict(json.loads(entry.value))
            except ValueError, TypeError, RecursionError:
                raise ValueError(f"the metadata of {message.name!r} is damaged") from None
    return {}
