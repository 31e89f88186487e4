"""Fluid's slot format. Each line is a sample: for each slot, a count and then that many numbers.

Samples stay in memory as they stand in the file, with a 64-bit word for each count and number. Parsing and batching
are compiled, and release the GIL.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np

from graphcore.errors import error_at, shorten
from graphcore.program.variable import Variable
from graphcore_ops.ir.primitive import Array
from graphcore_runtime.state.tensor import LoDTensor

Function = TypeVar("Function", bound=Callable[..., Any])

# What can be wrong with a line. The parser returns a position in this list.
_PROBLEMS = [
    "",
    "the line ends inside or before the slot of {slot}",
    "the slot of {slot} must start with a positive count, not {word!r}",
    "{slot} cannot hold {word!r}",
    "the slot of {slot} has {word} numbers, which do not fill its rows",
    "after the last slot comes {word!r}, which does not start a whole slot",
]
_ENDS, _BAD_COUNT, _BAD_NUMBER, _BAD_WIDTH, _SURPLUS = range(1, 6)
_POWERS = 10.0 ** np.arange(309)
_SPACE, _TAB, _LF, _CR, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E, _A, _F, _I, _N = b" \t\n\r+-.09eafin"
_LOWER = 32  # the bit that makes a letter lower case
_TEN, _TENTH_OF_RANGE = np.uint64(10), np.uint64(2**64 // 10)
_FLOAT32_LIMIT = 2.0**128 - 2.0**103  # from here on, rounding gives infinity


class Samples(NamedTuple):
    """Sample `i` is `words[starts[i]:]`. Reordering or dropping `starts` shuffles or drops samples."""

    words: Array
    starts: Array


def joined(parts: Sequence[Samples]) -> Samples:
    shifts, none = np.cumsum([0, *(len(part.words) for part in parts)]), np.empty(0, np.int64)
    starts = [part.starts + shift for part, shift in zip(parts, shifts, strict=False)]
    return Samples(np.concatenate([none, *(part.words for part in parts)]), np.concatenate([none, *starts]))


class Slots:
    """The variables that a line fills, after `skipped` slots of text that nothing reads."""

    def __init__(self, variables: Sequence[Variable], skipped: int = 0, drop_zeros: bool = False) -> None:
        self._variables, self._skipped = list(variables), skipped
        self._is_float = np.array([each.layout.dtype == "float32" for each in variables])
        self._widths = np.array([math.prod(filter(None, each.layout.shape[1:])) for each in variables], np.int64)
        self._drops = np.array([drop_zeros and each.lod_level > 0 for each in variables]) & (self._widths == 1)
        # Fluid gives every slot offsets, which are of use only where each number is a row.
        self._columns = [
            (each, bool(is_float), int(width), each.shape[1:], each.lod_level > 0 or width == 1)
            for each, is_float, width in zip(variables, self._is_float, self._widths, strict=True)
        ]

    def parse(self, text: bytes, source: str, first_line: int) -> Samples:
        """The samples of some whole lines, which start at that line of `source`."""
        data = np.frombuffer(text + b"\n", np.uint8)
        words, starts = np.empty(len(data) // 2 + 1, np.int64), np.empty(len(data) // 4 + 1, np.int64)
        arguments = self._skipped, self._is_float, self._widths, self._drops
        problem, slot, used, count = _parse(data, *arguments, words, words.view(np.float64), starts)
        if problem:
            variable, word = self._variables[slot], b"".join(text[used:].split(maxsplit=1)[:1])
            shown = shorten(word.decode(errors="replace"), 40)
            why = _PROBLEMS[problem].format(slot=variable.describe(), word=shown)
            line = first_line + len((text[:used] + b".").splitlines()) - 1
            hint = "; save it as UTF-8" if b"\0" in word or "\ufffd" in shown else ""
            raise error_at(variable.site, f"{source}, line {line}: {why}{hint}")
        return Samples(words[:used].copy(), starts[:count].copy())

    def feed(self, samples: Samples) -> dict[str, LoDTensor]:
        """These samples as one batch."""
        words, starts = samples
        offsets = np.zeros((len(self._columns), len(starts) + 1), np.int64)
        # Each slot gets a word for each of its numbers, though floats fill only half of theirs.
        ids = np.empty(_count(words, starts, offsets), np.int64)
        floats, feed, first = ids.view(np.float32), {}, 0
        _gather(words, words.view(np.float64), starts, self._is_float, offsets, ids, floats)
        for (variable, is_float, width, row, has_lod), size, bounds in zip(
            self._columns, offsets[:, -1].tolist(), offsets, strict=True
        ):
            numbers = floats[2 * first : 2 * first + size] if is_float else ids[first : first + size]
            first += size
            if -1 not in row:
                lod = (bounds if width == 1 else bounds // width,) if has_lod else ()
                feed[variable.name] = LoDTensor((numbers.reshape((-1, *row)), lod))
            elif row.count(-1) == 1 and (np.diff(bounds) == bounds[1]).all():
                feed[variable.name] = LoDTensor((numbers.reshape(len(starts), *row), ()))
            else:
                problem = f"{variable.describe()} takes one unknown size after the batch's, the same for each sample"
                raise error_at(variable.site, problem)
        return feed


def _compiled(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(function, nogil=True, cache=True))
    except RuntimeError:  # there is no folder that a cache can be written to
        return cast(Function, numba.njit(function, nogil=True))


# Each scanner takes a position in the text, and returns the position after what it read. The text ends in a newline.
_scanner: Callable[[Function], Function] = numba.njit(forceinline=True, _nrt=False)


@_scanner
def _blanks(text: Array, at: int) -> int:
    while text[at] == _SPACE or text[at] == _TAB:
        at += 1
    return at


@_scanner
def _ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@_scanner
def _ends_word(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | _ends_line(byte)


@_scanner
def _integer(text: Array, at: int) -> tuple[int, int, bool]:
    """Also the number, and whether it is one. Those of 2**63 and more wrap around, as unsigned ids do in Fluid."""
    is_negative = text[at] == _MINUS
    first = at = at + (is_negative or text[at] == _PLUS)
    number, fits = np.uint64(0), True
    while _ZERO <= text[at] <= _NINE:
        digit = np.uint64(text[at] - _ZERO)
        fits &= bool(number < _TENTH_OF_RANGE or (number == _TENTH_OF_RANGE and digit < 6))
        number, at = number * _TEN + digit, at + 1
    signed: Any = np.int64(number)
    return at, -signed if is_negative else signed, fits and at > first and _ends_word(text[at])


@_scanner
def _real(text: Array, at: int) -> tuple[int, float, bool]:
    """Also the number, and whether float32 can hold it. Its error is far below float32's rounding."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += text[at] == _MINUS or text[at] == _PLUS
    if text[at] | _LOWER == _I and text[at + 1] | _LOWER == _N and text[at + 2] | _LOWER == _F:
        return at + 3, sign * np.inf, _ends_word(text[at + 3])
    if text[at] | _LOWER == _N and text[at + 1] | _LOWER == _A and text[at + 2] | _LOWER == _N:
        return at + 3, np.nan, _ends_word(text[at + 3])
    digits, exponent, points, is_number = 0, 0, 0, False
    while _ZERO <= text[at] <= _NINE or (text[at] == _POINT and not points):
        if text[at] == _POINT:
            points = 1
        elif digits < 10**17:
            digits, exponent, is_number = digits * 10 + (text[at] - _ZERO), exponent - points, True
        else:
            exponent += 1 - points
        at += 1
    if text[at] | _LOWER == _E:
        at, power, is_power = _integer(text, at + 1)
        exponent, is_number = exponent + max(min(power, 10**9), -(10**9)), is_number and is_power
    scale = _POWERS[min(abs(exponent), len(_POWERS) - 1)]
    size = digits / scale if exponent < 0 else digits * scale
    return at, sign * size, is_number and size < _FLOAT32_LIMIT and _ends_word(text[at])


@_scanner
def _unread_slot(text: Array, at: int) -> tuple[int, bool]:
    """Also whether it is whole."""
    at, count, is_count = _integer(text, at)
    for _ in range(count):
        at = _blanks(text, at)
        if _ends_line(text[at]):
            return at, False
        while not _ends_word(text[at]):
            at += 1
    return _blanks(text, at), is_count and count > 0


@_compiled
def _parse(
    text: Array, skipped: int, is_float: Array, widths: Array, drops: Array, words: Array, reals: Array, starts: Array
) -> tuple[int, int, int, int]:
    """Returns 0, 0 and how many words and samples there are; or a problem, its slot and its position in the text."""
    at, used, samples = 0, 0, 0
    while at < len(text):
        at = _blanks(text, at)
        if _ends_line(text[at]):
            at += 1
            continue
        for _ in range(skipped):
            after, is_whole = _unread_slot(text, at)
            if not is_whole:
                return _BAD_COUNT, 0, at, 0
            at = after
        starts[samples] = used
        for slot in range(len(widths)):
            after, count, is_valid = _integer(text, at)
            if not is_valid or count < 1:
                return _ENDS if _ends_line(text[at]) else _BAD_COUNT, slot, at, 0
            if widths[slot] > 1 and count % widths[slot]:
                return _BAD_WIDTH, slot, at, 0
            header, used, at = used, used + 1, _blanks(text, after)
            for _ in range(count):
                if is_float[slot]:
                    after, reals[used], is_valid = _real(text, at)
                    is_zero = abs(reals[used]) < 1e-6
                else:
                    after, words[used], is_valid = _integer(text, at)
                    is_zero = words[used] == 0
                if not is_valid:
                    return _ENDS if _ends_line(text[at]) else _BAD_NUMBER, slot, at, 0
                used, at = used + (not (is_zero and drops[slot])), _blanks(text, after)
            if used == header + 1:  # all were dropped
                words[used], used = 0, used + 1
            words[header] = used - header - 1
        while not _ends_line(text[at]):
            after, is_whole = _unread_slot(text, at)
            if not is_whole:
                return _SURPLUS, len(widths) - 1, at, 0
            at = after
        samples += 1
    return 0, 0, used, samples


@_compiled
def _count(words: Array, starts: Array, offsets: Array) -> int:
    """Fill in each slot's offsets, and return how many numbers there are in all."""
    total = 0
    for sample in range(len(starts)):
        at = starts[sample]
        for slot in range(len(offsets)):
            offsets[slot, sample + 1] = offsets[slot, sample] + words[at]
            total, at = total + words[at], at + 1 + words[at]
    return total


@_compiled
def _gather(
    words: Array, reals: Array, starts: Array, is_float: Array, offsets: Array, ids: Array, floats: Array
) -> None:
    for sample in range(len(starts)):
        at, first = starts[sample], 0
        for slot in range(len(offsets)):
            count, before = words[at], offsets[slot, sample]
            for k in range(count):
                if is_float[slot]:
                    floats[2 * first + before + k] = reals[at + 1 + k]
                else:
                    ids[first + before + k] = words[at + 1 + k]
            at, first = at + 1 + count, first + offsets[slot, len(starts)]
