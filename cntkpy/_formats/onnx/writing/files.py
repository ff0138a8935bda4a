"""Puts the weights into the model's file, or into a data file beside it."""

import os
import re
import zlib
from contextlib import suppress

import numpy as np
import onnx

from cntkpy._formats.atomic import replacing
from cntkpy._formats.onnx.notes import write_note
from cntkpy._formats.onnx.writing.graphs import code_of
from cntkpy._formats.onnx.writing.model import Exported

# Protobuf's limit, less room for the tensors' headers.
MOST_BYTES = 2**31 - 2**24
# Smaller tensors stay inside: runtimes infer shapes from them before they read external data.
_LEAST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64


def _write_data(tensors: list[onnx.TensorProto], arrays: list[np.ndarray], path: str) -> str:
    """The name has a checksum in it, so that the previous model keeps its own data until it is replaced."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    name = f"{os.path.basename(path)}.{checksum:08x}.data"
    with replacing(os.path.join(os.path.dirname(path), name)) as file:
        for tensor, array in zip(tensors, arrays, strict=True):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", name), ("offset", file.tell()), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.data)
    return name


def write(exported: Exported, path: str, external_parameters: bool) -> None:
    model, weights, frozen = exported
    is_external = external_parameters or model.ByteSize() + sum(x.nbytes for x in weights.values()) > MOST_BYTES
    tensors, arrays = [], []
    for name, array in weights.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=code_of(array.dtype))
        if name in frozen:
            write_note(tensor, frozen=True)
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        if is_external and array.nbytes >= _LEAST_EXTERNAL_BYTES:
            tensors.append(tensor)
            arrays.append(array)
        else:
            tensor.raw_data = array.tobytes()
    current = _write_data(tensors, arrays, path) if tensors else None
    with replacing(path) as file:
        file.write(model.SerializeToString())
    folder, name = os.path.split(os.path.abspath(path))
    with suppress(OSError):
        for other in os.listdir(folder) if current else ():
            if other != current and re.fullmatch(re.escape(name) + r"\.[0-9a-f]{8}\.data", other):
                os.unlink(os.path.join(folder, other))
