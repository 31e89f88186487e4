"""A Program as the bytes of a `__model__` or .pdmodel file."""

from typing import Any, NamedTuple

from graphcore.dtypes import VarType
from graphcore.formats.paddle.attributes import write_attribute
from graphcore.formats.paddle.dialect import OUTPUTS, exported_attributes
from graphcore.formats.paddle.schema import new_message
from graphcore.optypes.registry import PREVIOUS
from graphcore.program.desc import BlockDesc
from graphcore.program.operator import Operator
from graphcore.program.program import Program
from graphcore.program.variable import Variable

_FLUID_VERSION = 1_008_005
# The field of a Type message that describes each kind of variable with a LoD.
LOD_FIELDS = {VarType.LOD_TENSOR: "lod_tensor", VarType.LOD_TENSOR_ARRAY: "array"}


class ProgramDesc(NamedTuple):
    """What is left of the C++ object behind each of Fluid's programs."""

    program: Program

    def serialize_to_string(self) -> bytes:
        return serialize(self.program)

    def get_feed_target_names(self) -> list[str]:
        return list(self.program.feed_names)

    def get_fetch_target_names(self) -> list[str]:
        return list(self.program.fetch_names)

    def num_blocks(self) -> int:
        return self.program.num_blocks

    def block(self, index: int) -> BlockDesc:
        return self.program.block(index).desc

    def _version(self) -> int:
        return _FLUID_VERSION

    def _set_version(self, version: int = _FLUID_VERSION) -> None:
        """Every file is marked with the version of Fluid whose ops it holds."""

    def flush(self) -> None:
        """There is no second copy to bring up to date."""


def serialize(program: Program) -> bytes:
    message = new_message("Program", version={"version": _FLUID_VERSION})
    ops = [op for block in program.blocks for op in block.ops]
    places = {op.uid: [op.block.idx, index] for block in program.blocks for index, op in enumerate(block.ops)}
    differentiated = {op.forward_uid for op in ops}
    for block in program.blocks:
        described = message.blocks.add(idx=block.idx, parent_idx=block.parent_idx)
        described.vars.extend(map(_variable, block.vars.values()))
        if block.idx == 0:
            _add_ends(described, "feed", program.feed_names)
        for op in block.ops:
            attrs = exported_attributes(op)
            if op.forward_uid is not None:
                attrs["forward_op"] = places.get(op.forward_uid, [])
            # A gradient op lists one gradient for each output, so its forward op must keep the outputs it has.
            outputs = op.outputs if op.uid in differentiated else _with_internal_outputs(described, op)
            inputs = {slot: names for slot, names in op.inputs.items() if slot != PREVIOUS}  # reading adds it again
            _add_op(described, op.type, inputs, outputs, attrs)
        if block.idx == 0:
            _add_ends(described, "fetch", program.fetch_names)
    data: bytes = message.SerializeToString()
    return data


def _variable(variable: Variable) -> Any:
    described: dict[str, Any] = {"kind": variable.type}
    if variable.type in LOD_FIELDS:
        tensor = {"data_type": variable.dtype, "dims": variable.shape}
        described[LOD_FIELDS[variable.type]] = {"tensor": tensor, "lod_level": variable.lod_level}
    flags = {"persistable": bool(variable.persistable), "need_check_feed": variable.need_check_feed or None}
    return new_message("Var", name=variable.name, type=described, is_scalar=variable.is_scalar or None, **flags)


def _with_internal_outputs(block: Any, op: Operator) -> dict[str, list[str]]:
    added = {slot: [f"@{slot}@{op.uid}"] for slot in OUTPUTS.get(op.type, "").split() if not op.outputs.get(slot)}
    for (name,) in added.values():
        like = op.block.var(op.output_arg_names[0])
        tensor = {"tensor": {"data_type": like.dtype}, "lod_level": 0}
        block.vars.add(name=name, type={"kind": VarType.LOD_TENSOR, "lod_tensor": tensor}, persistable=False)
    return op.outputs | added


def _add_ends(block: Any, kind: str, names: list[str]) -> None:
    """Files mark their inputs by `feed` ops and their outputs by `fetch` ops, each numbered by its `col`."""
    if names:
        holder = VarType.FEED_MINIBATCH if kind == "feed" else VarType.FETCH_LIST
        block.vars.add(name=kind, type={"kind": holder}, persistable=True)
    for column, name in enumerate(names):
        source, target = (kind, name) if kind == "feed" else (name, kind)
        _add_op(block, kind, {"X": [source]}, {"Out": [target]}, {"col": column, "op_role": 0})


def _add_op(
    block: Any, op_type: str, inputs: dict[str, list[str]], outputs: dict[str, list[str]], attrs: dict[str, Any]
) -> None:
    block.ops.add(
        type=op_type,
        inputs=[{"name": slot, "arguments": names} for slot, names in inputs.items()],
        outputs=[{"name": slot, "arguments": names} for slot, names in outputs.items()],
        attrs=[write_attribute(op_type, name, attr) for name, attr in attrs.items()],
    )
