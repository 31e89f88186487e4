"""The .pdparams and .pdopt files: pickled dicts of arrays.

Even with `find_class` restricted, `pickle.Unpickler` allocates whatever a file claims, and hands NumPy
unchecked state. So we step through the opcodes ourselves, and import and call nothing that a file names.
"""

import pickle
import pickletools
import re
import reprlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from graphcore.formats.source import Damaged, Source, element_count
from graphcore_ops.primitive import Array

MAX_OPCODES = 2_000_000

_LITERALS = re.compile(r"BININT[12]?|LONG1|BINFLOAT|(SHORT_)?BIN(STRING|BYTES|UNICODE)8?|BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_GLOBALS = re.compile(
    r"numpy (ndarray|dtype)|numpy\._?core\.(multiarray _reconstruct|numeric _frombuffer)"
    r"|_codecs encode|(__builtin__|builtins) bytes|collections OrderedDict"
)


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """NumPy 2 would name `numpy._core`, which the NumPy under Fluid lacks."""
        return (np.ndarray, ((0,),), item.__reduce__()[2]) if isinstance(item, np.ndarray) else NotImplemented


def write_arrays(stream: BinaryIO, arrays: Mapping[str, Array]) -> None:
    pickler = _Pickler(stream, protocol=2)
    pickler.fast = True  # a memo would keep two more copies of every array
    pickler.dump(dict(arrays))


def read_arrays(source: Source) -> dict[str, Array]:
    machine = _Machine(source.size)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(source)):  # type: ignore[arg-type]
            if count == MAX_OPCODES:
                raise Damaged(f"it has more than the limit of {MAX_OPCODES} pickle opcodes")
            machine.step(opcode.name, argument)
        (state,) = machine.stack
        state.pop("StructuredToParameterName@@", None)  # a table of names that dynamic graphs add
        return {name: pending.array for name, pending in state.items()}
    except Damaged:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, Warning):
        raise Damaged("it is damaged, or is not a pickled dict of arrays") from None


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

    def __init__(self, file_size: int) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        # Through the memo, a small file could ask for endless copies of one long string.
        self._copy_budget = 2 * file_size

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(self._pop_from(self._marks.pop() if opcode == "TUPLE" else -int(opcode[-1])))
            case "EMPTY_DICT":
                stack.append({})
            case "SETITEM" | "SETITEMS":
                items = self._pop_from(-2 if opcode == "SETITEM" else self._marks.pop())
                stack[-1].update(zip(map(_text, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                name = argument or " ".join(self._pop_from(-2))
                if not _GLOBALS.fullmatch(name):
                    raise Damaged(f"it refers to {name[:100].replace(' ', '.')!r}, but only arrays are ever unpickled")
                stack.append(_Global(name.split()[1]))
            case "REDUCE":
                stack.append(self._call(*self._pop_from(-2)))
            case "BUILD":
                self._build(stack[-2], stack.pop())
            case _ if opcode in _CONSTANTS or _LITERALS.fullmatch(opcode):
                stack.append(_CONSTANTS.get(opcode, argument))
            case _:
                raise Damaged(f"it uses the pickle opcode {opcode}, which a dict of arrays does not need")

    def _pop_from(self, start: int) -> tuple[Any, ...]:
        items = tuple(self.stack[start:])
        del self.stack[start:]
        return items

    def _call(self, function: Any, arguments: Any) -> Any:
        match function, arguments:
            case _Global("ndarray" | "_reconstruct"), _:
                return _Pending()
            case _Global("dtype"), (str(code), _, _):
                return _Pending(code)
            case _Global("encode"), (str(text), "latin1"):
                return self._spend(text).encode("latin1")
            case _Global("bytes"), ():
                return b""
            case _Global("OrderedDict"), ():
                return {}
            case _Global("_frombuffer"), (data, dtype, shape, order):
                self._build(pending := _Pending(), (1, shape, dtype, order == "F", data))
                return pending
        raise ValueError

    def _build(self, target: Any, state: Any) -> None:
        match target, state:
            case _Pending(dtype=dtype), (3, "<" | ">" | "|" as order, None, None, None, _, _, _):
                target.dtype = dtype.newbyteorder(order)
            case _Pending(), (1, tuple(shape), _Pending(dtype=dtype), int(by_column), str() | bytes() | bytearray()):
                data = state[4].encode("latin1") if isinstance(state[4], str) else state[4]  # as Python 2 wrote it
                if not all(isinstance(dim, int) for dim in shape) or element_count(shape) * dtype.itemsize != len(data):
                    raise Damaged(f"it has an array whose {len(data)} bytes do not fit its shape")
                array = np.frombuffer(self._spend(data), dtype).reshape(shape, order="F" if by_column else "C")
                target.array = array.astype(dtype.name, order="C")
            case _:
                raise ValueError

    def _spend(self, data: Any) -> Any:
        self._copy_budget -= len(data)
        if self._copy_budget < 0:
            raise Damaged("it unpacks to more than its own size")
        return data


def _text(key: object) -> str:
    """Hashing anything but a string could take for ever."""
    if not isinstance(key, str):
        raise ValueError
    return key
