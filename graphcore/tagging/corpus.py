"""Tagged sentences, and the two file formats they come in: CoNLL columns and CoNLL-U."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

Token = tuple[str, ...]  # the word, any other columns, and last the tag
Sentence = list[Token]

# str.split and str.splitlines would also cut words at no-break spaces and Unicode line separators.
LINE_END = re.compile(r"\r*\n|\r")
TABS = re.compile(r" *\t[ \t]*")
SPACES = re.compile(" +")
CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
CONLLU_WIDTH = 10
NO_TAG = "_"


class CorpusError(Exception):
    """Input that cannot be used. The message is meant for whoever supplied it."""


@dataclass(frozen=True)
class Corpus:
    """Sentences whose tokens all have the same columns."""

    sentences: list[Sentence]

    @property
    def lengths(self) -> list[int]:
        return [len(sentence) for sentence in self.sentences]

    @property
    def width(self) -> int:
        """The number of columns before the tag."""
        return len(self.sentences[0][0]) - 1

    @property
    def tags(self) -> list[list[str]]:
        return [[token[-1] for token in sentence] for sentence in self.sentences]

    def column(self, index: int) -> list[str]:
        """One column of every token, in order."""
        return [token[index] for sentence in self.sentences for token in sentence]

    def describe(self) -> str:
        return f"{len(self.sentences):,} sentences, {sum(self.lengths):,} tokens"

    def hold_out(self) -> tuple["Corpus", "Corpus"]:
        """The first nine tenths of the sentences, and the rest."""
        cut = len(self.sentences) * 9 // 10
        if not cut:
            raise CorpusError("one sentence is too few to hold any out: give a test file")
        return Corpus(self.sentences[:cut]), Corpus(self.sentences[cut:])


class Row(NamedTuple):
    """A line of a file. A blank one has no fields."""

    line: int
    fields: Token
    tabbed: bool


def read_corpus(path: Path, encoding: str = "utf-8") -> Corpus:
    """The sentences of a CoNLL or CoNLL-U file, gzipped or not."""
    rows = _read_rows(path, encoding)
    return gather(path, (_conllu_tokens if _is_conllu(path, rows) else _column_tokens)(path, rows))


def read_untagged(path: Path, width: int, encoding: str = "utf-8") -> Corpus:
    """Sentences to be tagged by a model that reads `width` columns. Any tags that they have are dropped."""
    rows = _read_rows(path, encoding)
    if not _is_conllu(path, rows):
        return gather(path, _untagged_tokens(path, rows, width))
    if width != 1:
        raise CorpusError(f"{path}: CoNLL-U gives only the word, but this tagger reads {width} columns")
    return gather(path, (token and (token[0], NO_TAG) for token in _conllu_tokens(path, rows, tagged=False)))


def gather(path: Path, tokens: Iterable[Token]) -> Corpus:
    """The sentences of a file, from its tokens with () between sentences."""
    sentences = [list(sentence) for filled, sentence in groupby(tokens, bool) if filled]
    if not sentences:
        raise CorpusError(f"{path}: there are no tokens in this file")
    return Corpus(sentences)


def read_pair(train_path: Path, test_path: Path, encoding: str = "utf-8") -> tuple[Corpus, Corpus]:
    """A training corpus, and a test corpus with the same columns."""
    train, test = read_corpus(train_path, encoding), read_corpus(test_path, encoding)
    if test.width != train.width:
        raise CorpusError(f"{test_path} has {test.width} column(s) before the tag, but {train_path} has {train.width}")
    return train, test


def _read_rows(path: Path, encoding: str) -> list[Row]:
    return [_split(line, text) for line, text in enumerate(read_lines(path, encoding), 1)]


def read_lines(path: Path, encoding: str) -> list[str]:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        return LINE_END.split(data.decode(encoding).removeprefix("\N{BYTE ORDER MARK}"))
    except UnicodeDecodeError as error:
        line = len(LINE_END.split(error.object[: error.start].decode(encoding)))
        raise CorpusError(f"{path}:{line}: this is not {encoding} text; name its encoding with --encoding") from None
    except (OSError, EOFError, zlib.error, LookupError) as error:
        raise CorpusError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _split(line: int, text: str) -> Row:
    """Cut at tabs if there are any, so that words may hold spaces, and otherwise at spaces."""
    text = text.lstrip(" \t").rstrip()
    tabbed = "\t" in text
    return Row(line, tuple((TABS if tabbed else SPACES).split(text)) if text else (), tabbed)


def _is_conllu(path: Path, rows: list[Row]) -> bool:
    """Judge by the name, or else by most rows, so that a malformed one is reported in the right terms."""
    sample = [row.fields for row in rows[:1000] if row.fields and not row.fields[0].startswith("#")]
    fitting = sum(len(fields) == CONLLU_WIDTH and bool(CONLLU_ID.fullmatch(fields[0])) for fields in sample)
    return ".conllu" in path.suffixes or 2 * fitting > len(sample)


def _conllu_tokens(path: Path, rows: list[Row], tagged: bool = True) -> Iterator[Token]:
    """Each word with its UPOS tag, and () between sentences. The other columns would give the tag away."""
    for line, fields, _ in rows:
        if not fields:
            yield ()
        elif fields[0].startswith("#"):
            continue
        elif len(fields) != CONLLU_WIDTH:
            raise CorpusError(f"{path}:{line}: expected the {CONLLU_WIDTH} columns of CoNLL-U, found {len(fields)}")
        elif not CONLLU_ID.fullmatch(fields[0]):
            raise CorpusError(f"{path}:{line}: {fields[0]!r} is not a CoNLL-U word number")
        elif fields[0].isdigit():  # ranges and decimals are not words
            if tagged and fields[3] == "_":
                raise CorpusError(f"{path}:{line}: {fields[1]!r} has no UPOS tag")
            yield fields[1], fields[3]


def _without_document_marks(rows: list[Row]) -> list[Row]:
    return [row._replace(fields=()) if row.fields[:1] == ("-DOCSTART-",) else row for row in rows]


def _untagged_tokens(path: Path, rows: list[Row], width: int) -> Iterator[Token]:
    """Either every row has a tag or none has, so that a word with a space in it is never cut short."""
    rows = _without_document_marks(rows)
    widths = Counter(len(row.fields) for row in rows)
    expected = width + (widths[width + 1] > widths[width])
    for line, fields, _ in rows:
        if fields and len(fields) != expected:
            hint = "; for running text use --tag-text" if width == 1 else ""
            raise CorpusError(f"{path}:{line}: expected {expected} column(s), found {len(fields)}{hint}")
        yield fields and (*fields[:width], NO_TAG)


def _column_tokens(path: Path, rows: list[Row]) -> Iterator[Token]:
    """Each row, and () between sentences. There are no comments, since `#` is a word like any other."""
    rows = _without_document_marks(rows)
    widths = Counter(len(row.fields) for row in rows if len(row.fields) > 1)
    width = max(widths, key=widths.__getitem__, default=2)
    tabbed_tags = {row.fields[-1] for row in rows if row.fields and row.tabbed}
    mostly_tabbed = 2 * sum(row.tabbed for row in rows) > widths.total()
    for line, fields, tabbed in rows:
        if fields and len(fields) != width:
            raise CorpusError(f"{path}:{line}: expected {width} columns (word first, tag last), found {len(fields)}")
        if fields and mostly_tabbed and not tabbed and fields[-1] not in tabbed_tags:
            # As in "New York": a word that holds a space, and has lost its tag.
            raise CorpusError(f"{path}:{line}: expected a tab before the tag, as in the other rows")
        yield fields
