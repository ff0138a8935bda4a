"""Parses a file, and reads its tensors. No tensor takes more memory than the file, or its external data, holds."""

import os
from math import prod
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper


def parse(data: memoryview) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError, UnicodeDecodeError:
        raise ValueError("it is cut short, damaged, or not an ONNX model") from None
    if not model.graph.output or not model.opset_import:
        raise ValueError("it is cut short or not an ONNX model: it names no outputs or no operator set")
    return model


def dtype_of(code: int) -> np.dtype:
    try:
        dtype = helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ValueError(f"there is no element type {code}") from None
    if dtype.kind not in "biuf" or dtype.type.__module__ != "numpy":
        raise ValueError(f"the element type {onnx.TensorProto.DataType.Name(code)} is not supported")
    return dtype


def _external(tensor: onnx.TensorProto, dtype: np.dtype, folder: str | None) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset, count = entries.get("location", ""), int(entries.get("offset", 0)), prod(tensor.dims)
    if folder is None:
        raise ValueError(f"its data is in the file {location!r}, so the model must be loaded from a path")
    path = Path(os.path.realpath(os.path.join(folder, location)))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise ValueError(f"its data file {location!r} is outside the model's folder")
    if not path.is_file():
        raise ValueError(f"its data file {location!r} is missing")
    if offset < 0 or offset + count * dtype.itemsize > path.stat().st_size:
        raise ValueError(f"its data file {location!r} is too short")
    return np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset).reshape(tensor.dims)


def array_of(tensor: onnx.TensorProto, folder: str | None) -> np.ndarray:
    try:
        dtype = dtype_of(tensor.data_type)
        if min(tensor.dims, default=0) < 0 or tensor.HasField("segment"):
            raise ValueError("its shape is damaged")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return _external(tensor, dtype, folder)
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OSError) as error:
        raise ValueError(f"tensor {tensor.name!r}: {error}") from None
