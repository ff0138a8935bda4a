"""The classes behind operations, under CNTK's module name."""

from typing import Any

from cntkpy._core.devices import DeviceDescriptor
from cntkpy._graph.cloning import CloneMethod
from cntkpy._graph.function import BlockFunction, Function
from cntkpy._graph.model_format import ModelFormat
from cntkpy._graph.user_function import UserFunction

__all__ = ["BlockFunction", "CloneMethod", "Function", "ModelFormat", "UserFunction", "load_model"]


def load_model(
    model: Any, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2
) -> Function:
    """The function in a model file, given its path, its bytes or the open file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     (C.input_variable(2) * C.parameter(2, init=3)).save(f"{folder}/triple.model")
    ...     C.load_model(f"{folder}/triple.model").eval([[1, 2]]).tolist()
    [[3.0, 6.0]]
    """
    return Function.load(model, device, format)
