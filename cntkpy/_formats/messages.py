"""The protobuf messages of CNTK's Dictionary."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

# Fields are numbered from 1. A star marks a repeated one, and a question mark a member of the one-of.
# A map is declared as a list of entries, which keeps their order, and packed numbers as bytes, which NumPy can view.
_MESSAGES = {
    "Dictionary": "version:uint64 entries:*Entry",
    "Entry": "key:string value:Value",
    "Value": "version:uint64 code:int32 bool:?bool int32:?int32 size:?uint64 float:?float double:?double "
    "string:?string shape:?Shape axis:?Axis vector:?Vector dictionary:?Dictionary array:?Array",
    "Vector": "items:*Value",
    "Shape": "sizes:*int64",
    "Axis": "index:int32 name:string is_ordered:bool",
    "Array": "data_type:int32 storage:int32 shape:Shape floats:?Numbers doubles:?Numbers int8:?Numbers",
    "Numbers": "packed:bytes",
}


@cache
def dictionary_message() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="dictionary.proto", syntax="proto3")
    kinds: Any = descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        if "?" in fields:
            message.oneof_decl.add(name="payload")
        for number, declaration in enumerate(fields.split(), 1):
            field_name, marked = declaration.split(":")
            label, kind = kinds.LABEL_REPEATED if "*" in marked else kinds.LABEL_OPTIONAL, marked.lstrip("*?")
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if "?" in marked:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Dictionary"))


def _varint_at(data: memoryview, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = 0
    for place, byte in enumerate(data[position : position + 10]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, position + place + 1
    raise ValueError("a number does not end")


def _varint(number: int) -> bytes:
    shifts = range(0, max(number.bit_length(), 1), 7)
    return bytes((number >> shift & 127) | (shift != shifts[-1]) << 7 for shift in shifts)


def with_numbers_exchanged(
    data: memoryview,
    is_wanted: Callable[[memoryview], Any],
    exchange: Callable[[memoryview], Any],
    enclosing: tuple[Any, ...] = (),
) -> list[Any]:
    """The parts of an encoded Dictionary, with other bytes for some of its packed numbers.

    protobuf copies an array twice on its way in or out. This lets large ones go round it. Only fields for which
    `is_wanted` holds are entered; whatever is not understood is left as it is, for protobuf to judge.
    `enclosing` has the descriptors of the messages that have been entered.
    """
    fields = (enclosing[-1] if enclosing else dictionary_message().DESCRIPTOR).fields_by_number
    parts, done, position = [], 0, 0
    with suppress(ValueError):
        while position < len(data) and len(enclosing) < 100:
            key, head = _varint_at(data, position)
            size, start = _varint_at(data, head)
            position = start + size * (key & 7 == 2)
            if key & 7 not in (0, 2) or position > len(data) or key >> 3 not in fields:
                break
            field, content = fields[key >> 3], data[start:position]
            if (field.message_type or field.name == "packed") and is_wanted(content):
                if field.message_type:
                    inner = with_numbers_exchanged(content, is_wanted, exchange, (*enclosing, field.message_type))
                else:
                    inner = [exchange(content)]
                parts += [data[done:head], _varint(sum(map(len, inner))), *inner]
                done = position
    return [*parts, data[done:]]
