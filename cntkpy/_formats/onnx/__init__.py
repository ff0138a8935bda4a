"""ONNX files. The onnx package is imported only when one is read or written."""

import os
from importlib.util import find_spec
from typing import Any

from cntkpy._formats.dictionary import ModelFileError
from cntkpy._graph.function import Function


def has_onnx_name(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(".onnx")


def _require_package() -> None:
    if find_spec("onnx") is None:
        raise ImportError("ONNX files need the onnx package: pip install 'cntkpy[onnx]'")


def save(function: Function, path: str | os.PathLike[str], external_parameters: bool) -> None:
    _require_package()
    from cntkpy._formats.onnx.writing import files, model

    files.write(model.export(function), os.fspath(path), external_parameters)


def load(data: memoryview, path: str | os.PathLike[str] | None) -> Function:
    """External data is looked for beside `path`."""
    _require_package()
    from cntkpy._formats.onnx.reading import files, model

    try:
        return model.build(files.parse(data), None if path is None else os.path.dirname(os.path.abspath(path)))
    except ValueError as error:
        raise ModelFileError(str(error)) from error
