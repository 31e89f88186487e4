"""The .pdparams and .pdopt files: pickled dicts of arrays.

Even with `find_class` restricted, `pickle.Unpickler` allocates whatever a file claims, and hands NumPy
unchecked state. So we step through the opcodes ourselves, and import and call nothing that a file names.
"""

import codecs
import functools
import io
import pickle
import pickletools
import re
import reprlib
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from graphcore.formats.paddle import latin1
from graphcore.formats.paddle.checksums import PICKLE_MARK, check_pickle
from graphcore.formats.paddle.provenance import mark_foreign
from graphcore.formats.source import Damaged, Source, cut_short, element_count
from graphcore_ops.ir.primitive import Array

# Python's own pickler, which Fluid uses, memoizes the dict before it goes on.
_OUR_START = pickle.PROTO + b"\x02" + pickle.EMPTY_DICT + pickle.MARK
MAX_OPCODES = 2_000_000

_GLOBALS = re.compile(
    r"numpy (ndarray|dtype)|numpy\._?core\.(multiarray _reconstruct|numeric _frombuffer)"
    r"|_codecs encode|(__builtin__|builtins) (bytes|tuple)|collections OrderedDict"
)
# The opcodes that a dict of arrays needs. For each: what it does, and how many bytes its number takes.
_OPCODES = {
    getattr(pickle, name)[0]: (action, width)
    for action, widths in {
        "skip": {"PROTO": 1, "FRAME": 8},
        "put": {"MEMOIZE": 0, "BINPUT": 1, "LONG_BINPUT": 4},
        "get": {"BINGET": 1, "LONG_BINGET": 4},
        "constant": {"NONE": 0, "NEWTRUE": 0, "NEWFALSE": 0, "EMPTY_TUPLE": 0},
        "integer": {"BININT1": 1, "BININT2": 2, "BININT": 4},
        "long": {"LONG1": 1},
        "float": {"BINFLOAT": 8},
        "text": {"SHORT_BINUNICODE": 1, "BINUNICODE": 4, "BINUNICODE8": 8},
        "string": {"SHORT_BINSTRING": 1, "BINSTRING": 4},
        "bytes": {"SHORT_BINBYTES": 1, "BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8},
        "mark": {"MARK": 0},
        "tuple": {"TUPLE": 0, "TUPLE1": 0, "TUPLE2": 0, "TUPLE3": 0},
        "dict": {"EMPTY_DICT": 0},
        "set": {"SETITEM": 0, "SETITEMS": 0},
        "list": {"EMPTY_LIST": 0},
        "append": {"APPEND": 0, "APPENDS": 0},
        "global": {"GLOBAL": 0, "STACK_GLOBAL": 0},
        "call": {"REDUCE": 0},
        "build": {"BUILD": 0},
        "stop": {"STOP": 0},
    }.items()
    for name, width in widths.items()
}
_CONSTANTS = {pickle.NONE[0]: None, pickle.NEWTRUE[0]: True, pickle.NEWFALSE[0]: False, pickle.EMPTY_TUPLE[0]: ()}
# How many items an opcode takes off the stack, unless it takes all since the last mark.
_COUNTS = {pickle.TUPLE1[0]: 1, pickle.TUPLE2[0]: 2, pickle.TUPLE3[0]: 3, pickle.SETITEM[0]: 2, pickle.APPEND[0]: 1}
# Longer text is an array's data. It stays a view of the file until its use is known.
_LONGEST_WORD = 256
# What dynamic graphs save beside the arrays: a table of their names, and the numbers of a learning rate schedule.
_NOT_ARRAYS = ("StructuredToParameterName@@", "LR_Scheduler")
_SPLIT_ARRAYS = "UnpackBigParamInfor@@"


@functools.lru_cache(1024, typed=True)
def _pushing(item: Any) -> bytes:
    """The opcodes that push `item`, and leave the memo alone."""
    pickler = pickle.Pickler(stream := io.BytesIO(), protocol=2)
    pickler.fast = True
    pickler.dump(item)
    return stream.getvalue()[2:-1]


def write_arrays(stream: BinaryIO, arrays: Mapping[str, Array]) -> None:
    checksum = 0
    for piece in _pickled(arrays):
        stream.write(piece)
        checksum = zlib.crc32(piece, checksum)
    stream.write(PICKLE_MARK + checksum.to_bytes(4, "little"))


def _pickled(arrays: Mapping[str, Array]) -> Iterator[bytes | memoryview]:
    """As `pickle.dump` with protocol 2, which would copy each array thrice, and name a module that NumPy 1 lacks."""
    memo: dict[bytes, bytes] = {}

    def shared(item: Any) -> bytes:
        if (opcodes := _pushing(item)) in memo:
            return pickle.BINGET + memo[opcodes]
        return opcodes + pickle.BINPUT + memo.setdefault(opcodes, bytes([len(memo)]))

    yield _OUR_START
    for name, array in arrays.items():
        # ndarray((0,)).__setstate__((1, shape, dtype, False, encode(text, "latin1")))
        data = np.ascontiguousarray(array).reshape(-1).view("uint8")
        yield _pushing(name) + shared(np.ndarray) + shared(((0,),)) + pickle.REDUCE + pickle.MARK
        yield _pushing(1) + _pushing(array.shape) + shared(array.dtype) + pickle.NEWFALSE
        yield shared(codecs.encode) + pickle.BINUNICODE + latin1.encoded_length(data).to_bytes(4, "little")
        yield from (piece.data for piece in latin1.encode(data))
        yield shared("latin1") + pickle.TUPLE2 + pickle.REDUCE + pickle.TUPLE + pickle.BUILD
    yield pickle.SETITEMS + pickle.STOP


def read_arrays(source: Source) -> dict[str, Array]:
    check_pickle(data := source.read(source.size))
    try:
        (state,) = _Machine(data).run()
        arrays = _arrays(state)
        if not data.startswith(_OUR_START):
            mark_foreign(*arrays.values())
        return arrays
    except Damaged:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, Warning):
        raise Damaged("it is damaged, or is not a pickled dict of arrays") from None


def _arrays(state: dict[str, Any]) -> dict[str, Array]:
    arrays = {}
    for name, item in state.items():
        if name == _SPLIT_ARRAYS:
            raise Damaged(
                f"Paddle split its arrays of over 1 GiB into pieces ({_SPLIT_ARRAYS}), which is not supported. Have"
                " Paddle save it whole: paddle.save(paddle.load(path), path, protocol=4)"
            )
        if type(item) is _Pending:
            arrays[name] = item.array
        elif name not in _NOT_ARRAYS:
            raise Damaged(f"its entry {name[:100]!r} is not an array. Have Paddle save each state dict by itself")
    return arrays


class _Global(str):
    """The name of a class or function, in place of the thing itself."""


class _Pending:
    """An array or a dtype. Pickles create it first and fill it in later."""

    def __init__(self, code: str | None = None) -> None:
        if code is not None:
            if not re.fullmatch(r"b1|u1|i[1248]|f[248]", code):
                raise Damaged(f"it holds an array of the unsupported type {reprlib.repr(code)}")
            self.dtype = np.dtype(code)
        self.array: Array


class _Machine:
    """Pickle's stack machine, cut down to what a dict of arrays needs."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # Through the memo, a small file could ask for endless copies of one long string.
        self._copy_budget = 2 * len(data)

    def run(self) -> list[Any]:
        """The stack at the end. The commonest actions come first."""
        data, view, at = self._data, memoryview(self._data), 0
        stack, marks, memo = list[Any](), list[int](), dict[int, Any]()
        for _ in range(MAX_OPCODES):
            if (opcode := data[at]) not in _OPCODES:
                name = pickletools.code2op[chr(opcode)].name  # type: ignore[attr-defined]
                raise Damaged(f"it uses the pickle opcode {name}, which a dict of arrays does not need")
            action, width = _OPCODES[opcode]
            at += 1 + width
            number = width and (data[at - 1] if width == 1 else int.from_bytes(data[at - width : at], "little"))
            match action:
                case "get":
                    stack.append(memo[number])
                case "put":
                    memo[number if width else len(memo)] = stack[-1]
                case "tuple" | "set" | "append":
                    start = -_COUNTS[opcode] if opcode in _COUNTS else marks.pop()
                    items = tuple(stack[start:])
                    del stack[start:]
                    if action == "tuple":
                        stack.append(items)
                    elif action == "append":
                        stack[-1].extend(items)
                    else:
                        stack[-1].update(zip(map(self._text, items[::2]), items[1::2], strict=True))
                case "integer":
                    stack.append(number - (number >> 31 << 32))
                case "call":
                    stack.append(self._call(stack.pop(-2), stack.pop()))
                case "text" | "string" | "bytes" | "long":
                    if number > len(data) - at:
                        raise cut_short(number, len(data) - at)
                    stack.append(_literal(action, view[at : (at := at + number)]))
                case "constant":
                    stack.append(_CONSTANTS[opcode])
                case "mark":
                    marks.append(len(stack))
                case "build":
                    self._build(stack[-2], stack.pop())
                case "dict":
                    stack.append({})
                case "list":
                    stack.append([])
                case "float":
                    stack.append(struct.unpack(">d", number.to_bytes(8, "little"))[0])
                case "global" if opcode == pickle.GLOBAL[0]:
                    end = data.index(b"\n", data.index(b"\n", at, at + _LONGEST_WORD) + 1, at + _LONGEST_WORD)
                    stack.append(_global(*data[at:end].decode().split("\n")))
                    at = end + 1
                case "global":
                    stack.append(_global(self._text(stack.pop(-2)), self._text(stack.pop())))
                case "stop":
                    return stack
        raise Damaged(f"it has more than the limit of {MAX_OPCODES} pickle opcodes")

    def _call(self, function: Any, arguments: Any) -> Any:
        match function if type(function) is _Global else None, arguments:
            case "ndarray" | "_reconstruct", _:
                return _Pending()
            case "encode", (text, "latin1"):
                return latin1.decode(text) if type(self._spend(text)) is memoryview else text.encode("latin1")
            case "dtype", (str(code), _, _):
                return _Pending(code)
            case "bytes", ():
                return b""
            case "tuple", (tuple(items),):  # Paddle 2 pairs each tensor of a nested dict with its name
                return items
            case "OrderedDict", ():
                return {}
            case "_frombuffer", (data, dtype, shape, order):
                self._build(pending := _Pending(), (1, shape, dtype, order == "F", data))
                return pending
        raise ValueError

    def _build(self, target: Any, state: Any) -> None:
        match state if type(target) is _Pending else None:
            case 1, shape, _Pending(dtype=dtype), by_column, data if type(shape) is tuple:
                data = data.encode("latin1") if isinstance(data, str) else data  # as Python 2 wrote it
                if not {int}.issuperset(map(type, shape)) or element_count(shape) * dtype.itemsize != len(data):
                    raise Damaged(f"it has an array whose {len(data)} bytes do not fit its shape")
                array = np.ndarray(shape, dtype, self._spend(data), order="F" if by_column else "C")
                target.array = array.astype(dtype.type, order="C")
            case 3, "<" | ">" | "|" as order, None, None, None, _, _, _:
                target.dtype = target.dtype.newbyteorder(order)
            case _:
                raise ValueError

    def _text(self, key: Any) -> str:
        """Hashing anything but a string could take for ever, and so could comparing a long one again and again."""
        if len(key) > _LONGEST_WORD:
            self._spend(key)
        return key if isinstance(key, str) else str(key, "utf-8")

    def _spend(self, data: Any) -> Any:
        self._copy_budget -= len(data)
        if self._copy_budget < 0:
            raise Damaged("it unpacks to more than its own size")
        return data


def _literal(kind: str, data: memoryview) -> Any:
    if kind == "text":
        return data if len(data) > _LONGEST_WORD else str(data, "utf-8", "surrogatepass")
    if kind == "long":
        return int.from_bytes(data, "little", signed=True)
    return str(data, "latin1") if kind == "string" else bytes(data)


def _global(module: str, name: str) -> _Global:
    if not _GLOBALS.fullmatch(f"{module} {name}"):
        raise Damaged(f"it refers to {f'{module}.{name}'[:100]!r}, but only arrays are ever unpickled")
    return _Global(name)
