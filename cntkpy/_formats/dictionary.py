"""CNTK's Dictionary, the encoding of model files and checkpoints.

CNTK reads each entry as one exact type. These are the Python values that stand for its types:

    none, bool, string    None, bool, str         vector        list (a tuple is written as one)
    size_t, int32         int, `Int32`            dictionary    dict with str keys
    double, float         float, `Float32`        shape         `StoredShape`
    axis                  `StoredAxis`            array         float32 or float64 array, in its Python shape

A negative int is written as an int32.
"""

import os
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cntkpy._formats.atomic import replacing
from cntkpy._formats.messages import dictionary_message, with_numbers_exchanged
from cntkpy._graph.variables import MAX_RANK

LARGE_MAGIC = b"ktnc"
LARGE_SIZE = 2**31 - 1  # from here on, arrays follow the message
BYPASS_SIZE = 2**16  # from here on, a token with a number stands for an array's bytes in the message
_TOKEN = os.urandom(16)
MAX_NESTING = 30  # of dictionaries and vectors; protobuf stops at 100 messages
_VERSIONS = (1, 2)
_FIELDS = ("bool", "int32", "size", "float", "double", "string", "shape", "axis", "vector", "dictionary", "array")
_CODES = {None: 0} | {field: code for code, field in enumerate(_FIELDS, 1)}
# Half precision is stored widened.
_DTYPES: dict[int, np.dtype] = {1: np.dtype("<f4"), 2: np.dtype("<f8"), 4: np.dtype("<f4"), 5: np.dtype("i1")}


class ModelFileError(ValueError, RuntimeError):
    """A model file or a checkpoint is cut short, damaged, of another kind, or holds something unsupported."""


class Int32(int):
    pass


class Float32(float):
    pass


class StoredShape(tuple[int, ...]):
    """In Python's order; the file has it reversed."""


class StoredAxis(NamedTuple):
    """Static axes count from the last: `number` k is Python's -1 - k."""

    number: int
    name: str
    is_ordered: bool


Arrays = list[tuple[Any, np.ndarray]]


def _fill(message: Any, values: Mapping[str, Any], arrays: Arrays, depth: int) -> None:
    message.version = _VERSIONS[-1]
    for key, value in values.items():
        if not isinstance(key, str):
            raise TypeError(f"only dictionaries with strings for keys can be saved; got the key {key!r}")
        _set(message.entries.add(key=key).value, value, arrays, depth + 1)


def _set(message: Any, value: Any, arrays: Arrays, depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"dictionaries and lists can be saved only up to {MAX_NESTING} deep")
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        message.string = value
    elif isinstance(value, bool):
        message.bool = value
    elif isinstance(value, int):
        if not -(2**31) <= value < (2**31 if isinstance(value, Int32) else 2**64):
            raise ValueError(f"the integer {value} is too large to be saved")
        setattr(message, "int32" if value < 0 or isinstance(value, Int32) else "size", value)
    elif isinstance(value, float):
        setattr(message, "float" if isinstance(value, Float32) else "double", value)
    elif isinstance(value, StoredShape):
        message.shape.SetInParent()
        message.shape.sizes.extend(value[::-1])
    elif isinstance(value, StoredAxis):
        message.axis.index, message.axis.name, message.axis.is_ordered = value
    elif isinstance(value, list | tuple):
        message.vector.SetInParent()
        for item in value:
            _set(message.vector.items.add(), item, arrays, depth + 1)
    elif isinstance(value, Mapping):
        _fill(message.dictionary, value, arrays, depth)
    elif hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
        message.array.data_type = 1 if array.dtype == np.float32 else 2
        message.array.shape.SetInParent()
        message.array.shape.sizes.extend(array.shape[::-1])
        arrays.append((message.array, np.asarray(array, _DTYPES[message.array.data_type], order="C")))
    elif value is not None:
        raise TypeError(f"a {type(value).__name__} cannot be saved: only numbers, text, arrays, lists and dictionaries")
    message.version, message.code = _VERSIONS[-1], _CODES[message.WhichOneof("payload")]


def _token(number: int) -> bytes:
    return _TOKEN + number.to_bytes(8)


def _number_of(token: Any) -> int:
    return int.from_bytes(token[len(_TOKEN) :])


def write(file: BinaryIO, values: Mapping[str, Any]) -> None:
    message: Any = dictionary_message()()
    arrays: Arrays = []
    _fill(message, values, arrays, 0)
    # The margin is for the lengths in front of an array and of the messages round it.
    if message.ByteSize() + sum(array.nbytes + 64 for _, array in arrays) < LARGE_SIZE:
        contents = [array.reshape(-1).view(np.uint8).data for _, array in arrays]
        for number, ((holder, _), data) in enumerate(zip(arrays, contents, strict=True)):
            packed = bytes(data) if len(data) < BYPASS_SIZE else _token(number)
            (holder.floats if holder.data_type == 1 else holder.doubles).packed = packed
        encoded = memoryview(message.SerializeToString())
        has_token = re.compile(re.escape(_TOKEN)).search
        file.writelines(with_numbers_exchanged(encoded, has_token, lambda token: contents[_number_of(token)]))
        return
    head = message.SerializeToString()
    file.write(LARGE_MAGIC + struct.pack("<I", len(head)) + head)
    for _, array in arrays:
        file.write(array.reshape(-1).data)


class _Decoder:
    """`tail` is what follows the message in the large form."""

    def __init__(self, tail: memoryview | None) -> None:
        self.tail = tail
        self.bypassed: list[memoryview] = []

    def bypass(self, packed: memoryview) -> bytes:
        self.bypassed.append(packed)
        return _token(len(self.bypassed) - 1)

    def dictionary(self, message: Any) -> dict[str, Any]:
        return {entry.key: self.value(entry.value) for entry in message.entries}

    def value(self, message: Any) -> Any:
        field = message.WhichOneof("payload")
        if _CODES[field] != message.code:
            raise ModelFileError(f"it is damaged: a value of type {message.code} holds {field or 'nothing'}")
        value = field and getattr(message, field)
        match field:
            case "int32":
                return Int32(value)
            case "float":
                return Float32(value)
            case "shape":
                return StoredShape(value.sizes[::-1])
            case "axis":
                return StoredAxis(value.index, value.name, value.is_ordered)
            case "vector":
                return [self.value(item) for item in value.items]
            case "dictionary":
                return self.dictionary(value)
            case "array":
                return self.array(value)
        return value

    def array(self, message: Any) -> np.ndarray:
        shape, dtype = tuple(message.shape.sizes[::-1]), _DTYPES.get(message.data_type)
        if dtype is None or message.storage:
            raise ModelFileError(f"arrays of type {message.data_type} and storage {message.storage} are not supported")
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise ModelFileError(f"it is damaged: an array has the shape {shape[:MAX_RANK]}")
        size = prod(shape) * dtype.itemsize
        if self.tail is None:
            data = getattr(message, message.WhichOneof("payload") or "floats").packed
            data = self.bypassed[_number_of(data)] if data.startswith(_TOKEN) else data
        else:
            data, self.tail = self.tail[:size], self.tail[size:]
        if len(data) != size:
            raise ModelFileError(f"it is cut short or damaged: an array of shape {shape} has {len(data)} bytes")
        return np.frombuffer(data, dtype).reshape(shape)


def _diagnosis(start: bytes) -> str:
    if any(start.startswith(bytes([8, version, 18])) for version in _VERSIONS):
        return "it is cut short or damaged"
    if start.startswith(b"version https://git-lfs"):
        return "it is a pointer to a file in Git LFS, which has not been fetched"
    return "it is not a CNTK model or checkpoint" + "; ONNX needs format=ModelFormat.ONNX" * start.startswith(b"\x08")


def decode(data: memoryview) -> dict[str, Any]:
    """The arrays are read-only, and the large ones are views of `data`."""
    from google.protobuf.message import DecodeError

    data = data.toreadonly()
    head, tail = data, None
    if data[:4] == LARGE_MAGIC and len(data) >= 8:
        end = 8 + struct.unpack_from("<I", data, 4)[0]
        head, tail = data[8:end], data[end:]
    decoder = _Decoder(tail)
    parts = with_numbers_exchanged(head, lambda field: len(field) >= BYPASS_SIZE, decoder.bypass)
    try:
        message = dictionary_message().FromString(b"".join(parts))
    except DecodeError:
        message = None
    if message is None or message.version not in _VERSIONS or not message.entries:
        raise ModelFileError(_diagnosis(bytes(head[:32])))
    return decoder.dictionary(message)


def contents(path: str | os.PathLike[str]) -> memoryview:
    with open(path, "rb") as file:
        # NumPy's large blocks are in huge pages, which fill several times faster.
        data = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data
        return data[: file.readinto(data)]


@contextmanager
def blaming(source: Any) -> Iterator[None]:
    """Puts the file's name in front of what is wrong with it."""
    try:
        yield
    except ModelFileError as error:
        raise ModelFileError(f"cannot load {source}: {error}") from error.__cause__


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    with blaming(os.fspath(path)):
        return decode(contents(path))


def save(path: str | os.PathLike[str], values: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        write(file, values)
