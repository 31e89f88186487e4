"""The protobuf messages in Paddle's files, as far as we read or write them.

Enumerations are declared as int32, which is the same on the wire. Fields numbered from 1000 are our own,
and Fluid skips them.
"""

import functools
from typing import Any

from graphcore.formats.source import Damaged

# For each field: its number and its type, marked `!` if it is required and `*` if it is repeated.
_MESSAGES = {
    "Program": {"blocks": (1, "Block*"), "version": (4, "Version"), "op_versions": (5, "OpVersions")},
    "OpVersions": {"pairs": (1, "OpVersion*")},
    "OpVersion": {"op_type": (1, "string"), "version": (2, "Version")},
    "Version": {"version": (1, "int64")},
    "Block": {"idx": (1, "int32!"), "parent_idx": (2, "int32!"), "vars": (3, "Var*"), "ops": (4, "Op*")},
    "Var": {
        "name": (1, "string!"),
        "type": (2, "Type!"),
        "persistable": (3, "bool"),
        "need_check_feed": (4, "bool"),
        "is_scalar": (1000, "bool"),
    },
    "Type": {"kind": (1, "int32!"), "rows": (2, "Tensor"), "lod_tensor": (3, "LoDTensor"), "array": (4, "LoDTensor")},
    "LoDTensor": {"tensor": (1, "Tensor!"), "lod_level": (2, "int32")},
    "Tensor": {
        "data_type": (1, "int32!"),
        "dims": (2, "int64*"),
        "random_step": (1000, "int64"),
        "checksum": (1001, "fixed32"),
    },
    "Op": {"inputs": (1, "Slot*"), "outputs": (2, "Slot*"), "type": (3, "string!"), "attrs": (4, "Attr*")},
    "Slot": {"name": (1, "string!"), "arguments": (2, "string*")},
    "Attr": {
        "name": (1, "string!"),
        "type": (2, "int32!"),
        "int": (3, "int32"),
        "float": (4, "float"),
        "string": (5, "string"),
        "ints": (6, "int32*"),
        "floats": (7, "float*"),
        "strings": (8, "string*"),
        "bool": (10, "bool"),
        "bools": (11, "bool*"),
        "block": (12, "int32"),
        "long": (13, "int64"),
        "blocks": (14, "int32*"),
        "longs": (15, "int64*"),
        "doubles": (16, "double*"),
        "variable": (17, "string"),
        "variables": (18, "string*"),
        "double": (19, "double"),
        "scalar": (20, "Scalar"),
        "scalars": (21, "Scalar*"),
        "exact": (1000, "string"),
    },
    "Scalar": {"type": (1, "int32"), "bool": (2, "bool"), "long": (3, "int64"), "double": (4, "double")},
}


@functools.cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # slow to import

    field_type = descriptor_pb2.FieldDescriptorProto
    labels = {"!": field_type.LABEL_REQUIRED, "*": field_type.LABEL_REPEATED}
    file = descriptor_pb2.FileDescriptorProto(name="fluid.proto", package="fluid", syntax="proto2")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for field, (number, spec) in fields.items():
            added = described.field.add(name=field, number=number, label=labels.get(spec[-1], "LABEL_OPTIONAL"))
            if (kind := spec.rstrip("!*")) in _MESSAGES:
                added.type, added.type_name = field_type.TYPE_MESSAGE, f".fluid.{kind}"
            else:
                added.type = field_type.Type.Value(f"TYPE_{kind.upper()}")
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"fluid.{name}"] for name in _MESSAGES}


def new_message(kind: str, /, **fields: Any) -> Any:
    return _classes()[kind](**fields)


def parse_message(kind: str, data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    message = new_message(kind)
    try:
        message.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise Damaged(f"it holds no valid description of a {kind.lower()}") from None
    if not message.IsInitialized():
        raise Damaged(f"its description of a {kind.lower()} is incomplete")
    return message
