"""Errors that say what is wrong and which of the user's lines it comes from."""

import contextlib
import difflib
import linecache
import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

_LIBRARY = (os.path.dirname(__file__) + os.sep, contextlib.__file__)  # the latter runs our context managers


class Site(NamedTuple):
    """A line of the user's code."""

    filename: str
    line: int

    def __str__(self) -> str:
        code = linecache.getline(self.filename, self.line).strip()
        return f"{self.filename}:{self.line}" + (f": {shorten(code, 160)}" if code else "")


def caller() -> Site:
    """The nearest line on the stack that is outside this library."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def suggestion(name: object, choices: Iterable[object]) -> str:
    """The end of a message about a name that was not found: the one that was probably meant, if any."""
    known = [choice for choice in choices if isinstance(choice, str) and len(choice) < 200]
    typed = str(name)[:200]
    close = [each for each in known if each.lower() == typed.lower()] or difflib.get_close_matches(typed, known, n=1)
    return f"; the closest name is {close[0]!r}" if close else ""


class ProgramError(ValueError, AssertionError):
    """A program, or the input given to it, is wrong.

    Fluid raises `core.EnforceNotMet`, ValueError or AssertionError, by how each check was written. This is all three.
    """


class WrongType(ProgramError, TypeError):
    """An argument has the wrong Python type, or a tensor the wrong dtype."""


class NotFound(ProgramError, FileNotFoundError):
    """There is no file to load."""


class EOFException(Exception):
    """A run found that a loader of its program has no more data."""


def error_at(site: Site, message: str, kind: type[ProgramError] = ProgramError) -> ProgramError:
    return kind(f"{shorten(message, 600)}\n  at {site}")


def fail(message: str, kind: type[ProgramError] = ProgramError) -> ProgramError:
    """The error to raise for a mistake in the user's current call."""
    return error_at(caller(), message, kind)


def wrong_type(message: str) -> ProgramError:
    return fail(message, WrongType)


def without_site(error: ProgramError) -> str:
    return str(error).rpartition("\n  at ")[0]


def unsupported(feature: str, reason: str = "") -> NotImplementedError:
    return NotImplementedError(f"{feature} is not supported{reason and ': '}{reason}\n  at {caller()}")
