"""Saving, loading and restoring models, in whichever format."""

import os
from typing import Any

from cntkpy._formats import dictionary, onnx
from cntkpy._formats.legacy import network
from cntkpy._formats.legacy.parsing import MAGIC
from cntkpy._formats.restoring import copy_state as copy_state
from cntkpy._formats.v2.attributes import public_attributes as public_attributes
from cntkpy._formats.v2.reading import from_dictionary
from cntkpy._formats.v2.writing import to_dictionary
from cntkpy._graph.collection import collect_if_grown, collector_paused
from cntkpy._graph.function import Function
from cntkpy._graph.model_format import ModelFormat


def save(function: Function, path: str | os.PathLike[str], format: ModelFormat, external_parameters: bool) -> None:
    if ModelFormat(format) is ModelFormat.ONNX or onnx.has_onnx_name(path):
        return onnx.save(function, path, external_parameters)
    if external_parameters:
        raise ValueError("only ONNX models keep their parameters in external files")
    dictionary.save(path, to_dictionary(function))


def load(source: Any, format: ModelFormat = ModelFormat.CNTKv2) -> Function:
    """From a path, from bytes, or from a file that is open for reading bytes."""
    is_path = isinstance(source, str | os.PathLike)
    if not is_path and not isinstance(source, bytes | bytearray | memoryview) and not hasattr(source, "read"):
        raise TypeError(f"a model is loaded from a path or from bytes, not from a {type(source).__name__}")
    collect_if_grown()
    with dictionary.blaming(os.fspath(source) if is_path else "the model"), collector_paused():
        data = dictionary.contents(source) if is_path else memoryview(getattr(source, "read", lambda: source)())
        if data[: len(MAGIC)] == MAGIC:
            return network.load(data)
        # CNTK wrote its own format under any name. That starts with its version where ONNX has a higher one.
        is_own = data[:2] in (b"\x08\x01", b"\x08\x02")
        if ModelFormat(format) is ModelFormat.ONNX or (onnx.has_onnx_name(source) and not is_own):
            return onnx.load(data, source if is_path else None)
        return from_dictionary(dictionary.decode(data))
