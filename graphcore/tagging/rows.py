"""A file of columns as rows of fields, and telling comments and spaces from the tokens among them."""

import functools
import gzip
import re
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from graphcore.tagging.schemes import Notation

# str.split and str.splitlines would also cut words at no-break spaces and Unicode line separators.
LINE_END = re.compile(r"\r*\n|\r")
TABS = re.compile(r" *\t[ \t]*")
SPACES = re.compile(" +")
QUOTED = re.compile('".*"')
# What a header row calls the two columns that every file has.
WORD_TITLE = re.compile("(word|token|form|text|char)s?", re.IGNORECASE)
TAG_TITLE = re.compile(r"([a-z]+[-_ ]?)?(tag|label)s?|ner|[ux]?pos|chunk|entity|class|bio|iob", re.IGNORECASE)


class CorpusError(ValueError):
    """A file that cannot be used. The message is meant for whoever supplied it."""


class Row(NamedTuple):
    """A line of a file. A blank one has no fields."""

    line: int
    text: str
    fields: tuple[str, ...]
    tabbed: bool


def read_lines(path: Path, encoding: str) -> list[str]:
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
        return LINE_END.split(data.decode(encoding).removeprefix("\N{BYTE ORDER MARK}"))
    except UnicodeDecodeError as error:
        line = len(LINE_END.split(error.object[: error.start].decode(encoding)))
        raise CorpusError(f"{path}:{line}: this is not {encoding} text; name its encoding (--encoding)") from None
    except (OSError, EOFError, zlib.error, LookupError) as error:
        raise CorpusError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def read_rows(path: Path, encoding: str) -> list[Row]:
    """Most lines of a corpus recur. Each is cut once, and its fields are shared."""
    parts = functools.lru_cache(2**16)(_parts)
    return [Row(line, *parts(text)) for line, text in enumerate(read_lines(path, encoding), 1)]


def _parts(text: str) -> tuple[str, tuple[str, ...], bool]:
    """Cut at tabs if there are any, so that words may hold spaces, and otherwise at spaces."""
    inner = text.lstrip(" \t").rstrip()
    tabbed = "\t" in inner
    fields = tuple((TABS if tabbed else SPACES).split(inner)) if inner else ()
    return text, () if fields[:1] == ("-DOCSTART-",) else fields, tabbed


def check_columns(path: Path, columns: list[int], width: int) -> None:
    if (needed := max(column + 1 if column >= 0 else -column for column in columns)) > width:
        raise CorpusError(f"{path}: the chosen columns need {needed} in a row, but there are {width}")


class Table:
    """The rows of a CoNLL file. What most of them look like decides what the odd ones are."""

    def __init__(self, path: Path, rows: list[Row], word: int, tag: int, fewest: int) -> None:
        """`word` and `tag` are columns. The table has at least `fewest`."""
        self._path, self._rows, self._word, self._tag = path, rows, word, tag
        self._hashed = set()  # the lines that start with # above a sentence
        above = True
        for row in rows:
            above = not row.fields or (above and row.fields[0].startswith("#"))
            if above and row.fields:
                self._hashed.add(row.line)
        filled = [row for row in rows if row.fields]
        sure = [row for row in filled if row.line not in self._hashed] or filled
        widths = Counter(len(row.fields) for row in sure if len(row.fields) >= fewest)
        self.width = max(widths, key=widths.__getitem__, default=fewest)
        check_columns(path, [word, tag], self.width)
        whole = [row for row in sure if len(row.fields) == self.width]
        self._tabbed = 2 * sum(row.tabbed for row in whole) > len(whole)
        self._indented = 2 * sum(row.text.startswith(" ") for row in whole) > len(whole)
        self._tags = {row.fields[tag] for row in whole if row.tabbed or not self._tabbed}

    def tokens(self, comments: bool | None, layout: str) -> list[tuple[str, ...]]:
        """Each token's fields, and () between sentences. `layout` tells the user what a row should hold."""
        tokens: list[tuple[str, ...]] = []
        header = self._header()
        for row in self._rows:
            fields = () if row is header else row.fields
            if row.line in self._hashed and comments is not False and self._is_comment(row, comments):
                continue
            if fields and len(fields) < self.width:
                fields = self._with_spaces(row)
            if fields and len(fields) != self.width:
                if len(row.fields) == 1 and re.search(".[,;].", row.text):
                    layout = "; put tabs or spaces between columns"
                raise self._error(row, f"expected {self.width} column(s), found {len(row.fields)}{layout}")
            if fields and self._tabbed and "\t" not in row.text.rstrip() and fields[self._tag] not in self._tags:
                # As in "New York": a word that holds a space, and has lost its tag.
                raise self._error(row, "expected a tab before the last column, as in the other rows")
            tokens.append(fields)
        return tokens

    def _header(self) -> Row | None:
        """The first row, if it names the columns. A file that a spreadsheet has quoted throughout is refused."""
        whole = [row for row in self._rows if len(row.fields) == self.width]
        if self.width == 1 or not whole:
            return None
        if all(QUOTED.fullmatch(row.fields[self._word]) and QUOTED.fullmatch(row.fields[self._tag]) for row in whole):
            raise self._error(whole[0], "every word and tag is in quotes; save the file without them")
        word, tag = whole[0].fields[self._word], whole[0].fields[self._tag]
        is_titles = WORD_TITLE.fullmatch(word) and TAG_TITLE.fullmatch(tag)
        return whole[0] if is_titles and all(row.fields[self._tag] != tag for row in whole[1:]) else None

    def _is_comment(self, row: Row, if_unsure: bool | None) -> bool:
        """`#` and `#sale` are words too, so a row that starts with # is a comment only if it is unlike a token."""
        if len(row.fields) != self.width:
            return True
        first, tag = row.fields[0], row.fields[self._tag]
        if tag in self._tags or tag == "#":
            return False
        if if_unsure or self._word != 0 or row.tabbed != self._tabbed or " " in first or "=" in tag:
            return True
        if first != "#" or tag.isupper() or not Notation.of([tag]).problem:
            return False
        if tag.isdigit():
            return True
        choices = "say which (--comments or --no-comments)"
        raise self._error(row, f"this may be a comment, or the word # with the new tag {tag!r}: {choices}")

    def _with_spaces(self, row: Row) -> tuple[str, ...]:
        """The fields of a short row, in case it is short because the token is a space."""
        if "\t" in row.text.rstrip():
            return tuple(field.strip(" ") or " " for field in row.text.rstrip().split("\t") if field)
        # With spaces between the columns too, it could as well be an indented row that has lost its tag.
        known_tag = row.fields[-1] in self._tags and self._tag in (-1, self.width - 1)
        if row.text.startswith(" ") and (known_tag or (row.text.startswith("  ") and not self._indented)):
            return (" ", *row.fields)
        return row.fields

    def _error(self, row: Row, problem: str) -> CorpusError:
        return CorpusError(f"{self._path}:{row.line}: {problem}")
