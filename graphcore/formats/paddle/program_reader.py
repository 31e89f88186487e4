"""A Program from a `__model__` or .pdmodel file. Each op is checked as if a layer had appended it."""

import collections
import contextlib
import functools
import io
import math
import re
from typing import Any

from graphcore.dtypes import VarType
from graphcore.errors import ProgramError, caller, shorten, without_site, wrong_type
from graphcore.formats.paddle.attributes import read_attribute
from graphcore.formats.paddle.checksums import check_program
from graphcore.formats.paddle.schema import parse_message
from graphcore.formats.paddle.tensors import MAX_LOD_LEVELS, element_type
from graphcore.formats.paddle.upgrades.nn import limit_softmaxes
from graphcore.formats.paddle.upgrades.stated import UPGRADES, Slots, StatedOp
from graphcore.formats.paddle.upgrades.versions import check_versions, is_paddle_2
from graphcore.formats.source import MAX_RANK, Damaged, Source, reading_from
from graphcore.optypes.registry import OP_TYPES
from graphcore.program.block import Block
from graphcore.program.operator import EMPTY, Operator, role_of
from graphcore.program.program import Program
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_float

MAX_PROGRAM_BYTES = 64 * 2**20
MAX_BLOCK_DEPTH = 32

_HARMLESS_SIZE = 2**22
_GRAD = "@GRAD"
_PADDLE_3_JSON = re.compile(rb'\{\s*"base_code"')
_KINDS = {kind.value: kind for kind in VarType}


def parse_program(data: bytes, label: str) -> Program:
    if not isinstance(data, bytes):
        raise wrong_type(f"cannot load {label}: it must be bytes, not {type(data).__name__}")
    with reading_from(io.BytesIO(data), label) as source:
        return read_program(source, label)


def read_message(source: Source) -> Any:
    """The program as the file describes it, unchecked."""
    if source.size > MAX_PROGRAM_BYTES:
        raise Damaged(f"it has {source.size} bytes, and the limit for a program is {MAX_PROGRAM_BYTES}")
    check_program(data := source.read(source.size))
    if _PADDLE_3_JSON.match(data):
        raise Damaged(
            "it is in Paddle 3's JSON format (PIR), which is not supported. Export the model again as a .pdmodel: with"
            " Paddle 2.6, or with FLAGS_enable_pir_api=0 in Paddle 3's environment"
        )
    if not (message := parse_message("Program", data)).blocks:
        raise Damaged("it holds no program")
    return message


def is_supported(op_type: str, message: Any) -> bool:
    if is_paddle_2(message):
        return op_type in OP_TYPES or op_type in UPGRADES
    return _forward_type(op_type) in OP_TYPES


def unknown_attributes(message: Any) -> dict[str, set[str]]:
    """By op type, the attributes that we would refuse, as far as the program can be read without them."""
    found: dict[str, set[str]] = collections.defaultdict(set)
    with contextlib.suppress(Damaged, ProgramError):
        _Reader(message, found)
    return found


def read_program(source: Source, label: str) -> Program:
    message = read_message(source)
    types = {_text(op.type) for block in message.blocks for op in block.ops} - {"feed", "fetch"}
    if unknown := sorted(shorten(name, 60) for name in types if not is_supported(name, message)):
        listed = shorten(", ".join(unknown), 10_000)  # room for every type that Fluid has
        raise ProgramError(f"cannot load {label}: it uses op types that are not supported: {listed}\n  at {caller()}")
    check_versions(message, types)
    return _Reader(message).program


class _Reader:
    def __init__(self, message: Any, unknown: dict[str, set[str]] | None = None) -> None:
        """If `unknown` is given, it gets the attributes that are not supported, and those and such ops are skipped."""
        self._unknown, self._is_supported = unknown, functools.partial(is_supported, message=message)
        self.program, self._described = Program(), (described := message.blocks)
        self._version, self._upgrades = message.version.version, is_paddle_2(message)
        self._ends: dict[str, list[tuple[int, str]]] = {"feed": [], "fetch": []}
        self._ops: dict[tuple[int, ...], Operator] = {}  # by block, and position in it
        self._writers: dict[str, list[Operator]] = collections.defaultdict(list)
        self._unread = set(range(1, len(described)))
        for index, block in enumerate(described):
            if block.idx != index or (index and not 0 <= block.parent_idx < index):
                raise Damaged(f"its block {index} is out of order")
            if index:
                self.program.blocks.append(Block(self.program, index, block.parent_idx))
            for variable in block.vars:
                _add_variable(self.program.blocks[index], variable, self._upgrades)
        self._add_ops(self.program.global_block(), 0)
        self.program.feed_names, self.program.fetch_names = map(self._ordered, self._ends)
        for name in self.program.feed_names:
            self.program.global_block().vars[name].is_data = True
        if self._upgrades:
            limit_softmaxes(self.program)
            _mark_parameters(self.program)

    def _add_ops(self, block: Block, depth: int) -> None:
        def sub_block(index: int) -> Block:
            """Its ops are read when the op that owns it is reached, and so see the shapes that they should."""
            if index not in self._unread or self._described[index].parent_idx != block.idx:
                raise Damaged(f"block {index} does not belong to the op that refers to it")
            if depth == MAX_BLOCK_DEPTH:
                raise Damaged(f"its blocks nest deeper than the limit of {MAX_BLOCK_DEPTH}")
            self._unread.remove(index)
            self._add_ops(self.program.blocks[index], depth + 1)
            return self.program.blocks[index]

        for op in self._described[block.idx].ops:
            try:
                is_gradient = not self._upgrades and op.type not in OP_TYPES and op.type not in self._ends
                wanted = [attr for attr in op.attrs if not is_gradient or attr.name in ("forward_op", "op_role")]
                attrs = {_text(attr.name): read_attribute(attr, sub_block) for attr in wanted}
                self._add_op(block, op.type, _slots(op.inputs), _slots(op.outputs), attrs)
            except Damaged:
                raise
            except ProgramError as error:
                raise Damaged(without_site(error)) from None
            except Exception as error:  # a file can hold attributes that no layer would ever pass
                raise Damaged(f"its op {op.type!r} is malformed ({type(error).__name__}: {error})") from None

    def _add_op(self, block: Block, op_type: str, inputs: Slots, outputs: Slots, attrs: dict[str, Any]) -> None:
        if op_type in self._ends:
            (name,) = outputs["Out"] if op_type == "feed" else inputs["X"]
            self._ends[op_type].append((int(attrs["col"]), self.program.global_block().var(name).name))
            return
        if not self._is_supported(op_type):
            return
        role, name_scope = role_of(attrs.get("op_role", 0)), attrs.get("op_namescope", "").rstrip("/")
        if op_type in OP_TYPES or self._upgrades:
            if "forward_op" in attrs or not isinstance(attrs.get("sub_block", block), Block):
                raise Damaged(f"its op {op_type!r} has a forward_op or sub_block that it cannot have")
            written = [block.var(name) for names in outputs.values() for name in names if name != EMPTY]
            stated = [(variable, variable.layout.shape) for variable in written]
            operands = [block.var(name) for names in inputs.values() for name in names if name != EMPTY]
            described = StatedOp(block, self._version, op_type, inputs, outputs, attrs)
            if self._upgrades:
                described.upgrade()
            op = described.append(operands, None if self._unknown is None else self._unknown[op_type])
            for variable, shape in stated:
                if variable.layout.shape != shape:
                    _check_size(variable, tuple(-1 if dim is None else dim for dim in shape))
        else:
            op = self._add_gradient_op(block, op_type, inputs, outputs, attrs.get("forward_op"))
        op.role, op.name_scope = role, name_scope
        self._ops[block.idx, len(block.ops) - 1] = op
        for name in op.output_arg_names:
            self._writers[name].append(op)

    def _add_gradient_op(
        self, block: Block, op_type: str, inputs: Slots, outputs: Slots, place: list[int] | None
    ) -> Operator:
        """Ours say where their forward op is. Fluid's name each gradient after a slot and a variable of it."""
        if place is not None:
            forward, incoming, outgoing = self._ops[tuple(place)], inputs["Output@GRAD"], outputs["Input@GRAD"]
        elif op_type.endswith("_grad_grad"):
            raise Damaged(f"Fluid's second-order gradient ops, such as {op_type!r}, are not supported")
        else:
            given = [name for slot, names in inputs.items() if slot.endswith(_GRAD) for name in names]
            writers = [op for name in given for op in self._writers[name.rpartition(_GRAD)[0]]]
            forward = [op for op in writers if op.type == _forward_type(op_type)][-1]
            incoming = [name if self._writers[name] else EMPTY for name in _gradients(forward.outputs, inputs)]
            outgoing = _gradients(forward.inputs, outputs)
        if (len(outgoing), len(incoming)) != (len(forward.input_arg_names), len(forward.output_arg_names)):
            raise Damaged(f"its op {op_type!r} does not fit the op that it differentiates")
        slots = {"Input": forward.input_arg_names, "Output@GRAD": incoming}
        return block.append_op(forward.type + "_grad", slots, {"Input@GRAD": outgoing}, {"forward_op": forward.uid})

    def _ordered(self, kind: str) -> list[str]:
        ends = sorted(self._ends[kind])
        if [column for column, _ in ends] != list(range(len(ends))):
            raise Damaged(f"its {kind} ops are not numbered from 0 to {len(ends) - 1}")
        return [name for _, name in ends]


def _add_variable(block: Block, variable: Any, has_scalars: bool) -> None:
    name, kind = _text(variable.name), (type_ := variable.type).kind
    if kind in (VarType.FEED_MINIBATCH, VarType.FETCH_LIST):
        return
    if block.has_var(name) or kind not in _KINDS:
        raise Damaged(f"its variable {name!r} is declared twice, or is of an unknown kind")
    described = type_.array if kind == VarType.LOD_TENSOR_ARRAY else type_.lod_tensor
    tensor = type_.rows if kind == VarType.SELECTED_ROWS else described.tensor
    if len(dims := tensor.dims[: MAX_RANK + 1]) > MAX_RANK or not 0 <= described.lod_level <= MAX_LOD_LEVELS:
        raise Damaged(f"its variable {name!r} is over the limit of {MAX_RANK} axes or {MAX_LOD_LEVELS} LoD levels")
    # Fluid gives some of its internal outputs no element type, or a kind of variable in its place.
    is_typed = tensor.HasField("data_type") and tensor.data_type != VarType.LOD_TENSOR
    added = block.create_var(
        name=name,
        type=VarType.LOD_TENSOR if kind == VarType.SELECTED_ROWS else _KINDS[kind],  # sparse gradients are tensors
        shape=[None if dim < 0 else dim for dim in dims],
        dtype=element_type(tensor.data_type) if is_typed else None,
        lod_level=described.lod_level,
        persistable=variable.persistable,
        need_check_feed=variable.need_check_feed,
    )
    added.is_scalar = variable.is_scalar or (has_scalars and kind == VarType.LOD_TENSOR and not dims)


def _mark_parameters(program: Program) -> None:
    """So that `minimize` fine-tunes the model. The file does not say which of its stored tensors were trained."""
    block = program.global_block()
    statistics = {name for op in block.ops for slot in ("Mean", "Variance") for name in op.input(slot)}
    for each in list(block.vars.values()):
        if each.persistable and is_float(each.layout.dtype) and min(each.shape, default=0) > 0:
            block.create_parameter(each.shape, each.dtype, each.name, trainable=each.name not in statistics)


def _check_size(variable: Variable, stated: tuple[int, ...]) -> None:
    """Fluid's stated shapes are not always right, but a huge result that they do not foresee means damage."""
    if stated and len(stated) == len(variable.shape):
        pairs = [pair for pair in zip(variable.shape, stated, strict=True) if min(pair) > 0]
        if math.prod(dim for dim, _ in pairs) > max(math.prod(dim for _, dim in pairs), _HARMLESS_SIZE):
            raise Damaged(f"its ops make {variable.describe()}, for which it states the shape {list(stated)}")


def _forward_type(op_type: str) -> str:
    return op_type if op_type in OP_TYPES else re.sub("(_grad)+$", "", op_type.replace("_grad2", "2"))


def _gradients(forward: Slots, gradient: Slots) -> list[str]:
    """The gradient of each variable in these slots of a forward op, or EMPTY."""
    return [name for slot, names in forward.items() for name in gradient.get(slot + _GRAD) or [EMPTY] * len(names)]


def _slots(described: Any) -> Slots:
    return {_text(slot.name): list(map(_text, slot.arguments)) for slot in described if slot.arguments}


def _text(name: str | bytes) -> str:
    if not isinstance(name, str):  # protobuf hands over bytes that are not UTF-8 as they are
        raise Damaged(f"the name {name[:60]!r} is not text")
    return name
