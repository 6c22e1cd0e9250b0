"""The fields of pprof's profile.proto that perfgrove reads.

The message class is built at run time, because generated code is tied to a version of protobuf.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# By message and field: the number and the type. `[]` marks a repeated field. A text is an index into
# `string_table`.
_MESSAGES = {
    "Profile": {
        "sample_type": (1, "ValueType[]"),
        "sample": (2, "Sample[]"),
        "mapping": (3, "Mapping[]"),
        "location": (4, "Location[]"),
        "function": (5, "Function[]"),
        "string_table": (6, "bytes[]"),
        "drop_frames": (7, "uint64"),
        "keep_frames": (8, "uint64"),
        "time_nanos": (9, "int64"),
        "default_sample_type": (14, "uint64"),
    },
    "ValueType": {"type": (1, "uint64"), "unit": (2, "uint64")},
    "Sample": {"location_id": (1, "uint64[]"), "value": (2, "int64[]")},
    "Mapping": {"id": (1, "uint64"), "filename": (5, "uint64")},
    "Location": {"id": (1, "uint64"), "mapping_id": (2, "uint64"), "line": (4, "Line[]")},
    "Line": {"function_id": (1, "uint64"), "line": (2, "int64")},
    "Function": {
        "id": (1, "uint64"),
        "name": (2, "uint64"),
        "system_name": (3, "uint64"),
        "filename": (4, "uint64"),
        "start_line": (5, "int64"),
    },
}


@cache
def build_profile_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="profile.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declaration) in fields.items():
            type_name = declaration.removesuffix("[]")
            label = "LABEL_OPTIONAL" if type_name == declaration else "LABEL_REPEATED"
            if type_name in _MESSAGES:
                message.field.add(
                    name=name, number=number, label=label, type="TYPE_MESSAGE", type_name=f".{type_name}"
                )
            else:
                message.field.add(name=name, number=number, label=label, type=f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Profile"))
