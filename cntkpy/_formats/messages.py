"""The protobuf messages of CNTK's Dictionary."""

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
