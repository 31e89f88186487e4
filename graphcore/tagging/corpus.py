"""Tagged sentences, and the two file formats they come in: CoNLL columns and CoNLL-U."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from graphcore.tagging.rows import CorpusError, Row, Table, check_columns, read_rows

Token = str | tuple[str, ...]  # a word, or a word and other columns
Fields = tuple[str, ...]

CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
CONLLU_WIDTH, FORM, UPOS = 10, 1, 3


class Corpus(NamedTuple):
    """Sentences whose tokens all have the same columns, and their tags: a tagger's X and y."""

    sentences: list[list[Token]]
    tags: list[list[str | None]]

    @property
    def width(self) -> int:
        """The number of columns in a token."""
        return len(columns_of(self.sentences[0][0]))

    def describe(self) -> str:
        return f"{len(self.sentences):,} sentences, {sum(map(len, self.sentences)):,} tokens"

    def hold_out(self) -> tuple["Corpus", "Corpus"]:
        """The first nine tenths of the sentences, and the rest."""
        cut = len(self.sentences) * 9 // 10
        if not cut:
            raise CorpusError("one sentence is too few to hold any out: give a test file")
        return Corpus(self.sentences[:cut], self.tags[:cut]), Corpus(self.sentences[cut:], self.tags[cut:])


def columns_of(token: Token) -> Fields:
    return (token,) if isinstance(token, str) else token


def read_corpus(
    path: str | os.PathLike[str],
    encoding: str = "utf-8",
    *,
    word_column: int | None = None,
    tag_column: int | None = None,
    feature_columns: Sequence[int] | None = None,
    unlabelled: str | None = None,
    comments: bool | None = None,
) -> Corpus:
    """The sentences of a CoNLL or CoNLL-U file, gzipped or not, and their tags.

    Columns are indexed as Python's lists are. In CoNLL, the word is first, the tag last and the features between them,
    unless others are chosen. The tag `unlabelled` is read as None. `comments` says whether the file has any, for when
    its rows do not tell.
    """
    rows = read_rows(path := Path(path), encoding)
    if _is_conllu(path, rows):
        word, tag = FORM if word_column is None else word_column, UPOS if tag_column is None else tag_column
        features = feature_columns or ()  # the other columns would give the tag away
        width, tokens = CONLLU_WIDTH, _conllu_tokens(path, rows, needs_upos=tag == UPOS and unlabelled != "_")
    else:
        word, tag = word_column or 0, -1 if tag_column is None else tag_column
        table = Table(path, rows, word, tag, fewest=2)
        width, tokens = table.width, table.tokens(comments, " (word first, tag last)" if (word, tag) == (0, -1) else "")
        features = range(word % width + 1, tag % width) if feature_columns is None else feature_columns
    check_columns(path, [word, *features, tag], width)
    if tag % width in [column % width for column in (word, *features)]:
        raise CorpusError(f"{path}: the tag's column cannot also be the word's or a feature's")
    sentences = gather(path, tokens)
    tags = [[None if fields[tag] == unlabelled else fields[tag] for fields in sentence] for sentence in sentences]
    return Corpus(_chosen(sentences, [word, *features]), tags)


def read_untagged(
    path: Path,
    width: int,
    encoding: str = "utf-8",
    *,
    word_column: int | None = None,
    feature_columns: Sequence[int] | None = None,
    comments: bool | None = None,
    any_width: bool = False,
) -> list[list[Token]]:
    """Sentences for a tagger that reads `width` columns. Rows may have a tag as well, or with `any_width`, more."""
    rows = read_rows(path, encoding)
    if feature_columns is not None and len(feature_columns) != width - 1:
        raise CorpusError(f"this tagger reads {width - 1} feature column(s), not {len(feature_columns)}")
    if _is_conllu(path, rows):
        if width != 1 and feature_columns is None:
            raise CorpusError(f"{path}: CoNLL-U gives only the word, but this tagger reads {width} columns")
        word = FORM if word_column is None else word_column
        found, tokens = CONLLU_WIDTH, _conllu_tokens(path, rows, needs_upos=False)
    else:
        word, hint = word_column or 0, "; for running text use --tag-text" if width == 1 else ""
        table = Table(path, rows, word, -1, fewest=width)
        # Either every row has a tag or none has, so that a word with a space in it is never cut short.
        found, tokens = table.width, table.tokens(comments, hint)
        if found > width + 1 and not any_width:
            line = next(row.line for row in rows if len(row.fields) == found)
            choose = "; to skip columns give --word-column"
            raise CorpusError(f"{path}:{line}: expected {width} column(s), found {found}{hint}{choose}")
    features = range(word % found + 1, word % found + width) if feature_columns is None else feature_columns
    check_columns(path, [word, *features], found)
    return _chosen(gather(path, tokens), [word, *features])


def gather(path: Path, tokens: Iterable[Fields]) -> list[list[Fields]]:
    """The sentences of a file, from its tokens with () between sentences."""
    sentences = [list(sentence) for filled, sentence in groupby(tokens, bool) if filled]
    if not sentences:
        raise CorpusError(f"{path}: there are no tokens in this file")
    return sentences


def _chosen(sentences: list[list[Fields]], columns: list[int]) -> list[list[Token]]:
    choose = itemgetter(*columns)
    return [list(map(choose, sentence)) for sentence in sentences]


def _is_conllu(path: Path, rows: list[Row]) -> bool:
    """Judge by the name, or else by most rows, so that a malformed one is reported in the right terms."""
    sample = [row.fields for row in rows[:1000] if row.fields and not row.fields[0].startswith("#")]
    fitting = sum(len(fields) == CONLLU_WIDTH and bool(CONLLU_ID.fullmatch(fields[0])) for fields in sample)
    return ".conllu" in path.suffixes or 2 * fitting > len(sample)


def _conllu_tokens(path: Path, rows: list[Row], needs_upos: bool) -> list[Fields]:
    """Each word's fields, and () between sentences."""
    tokens = []
    for line, _, fields, _ in rows:
        if not fields:
            tokens.append(fields)
        elif fields[0].startswith("#"):
            continue
        elif len(fields) != CONLLU_WIDTH:
            raise CorpusError(f"{path}:{line}: expected the {CONLLU_WIDTH} columns of CoNLL-U, found {len(fields)}")
        elif not CONLLU_ID.fullmatch(fields[0]):
            raise CorpusError(f"{path}:{line}: {fields[0]!r} is not a CoNLL-U word number")
        elif fields[0].isdigit():  # ranges and decimals are not words
            if needs_upos and fields[UPOS] == "_":
                raise CorpusError(f"{path}:{line}: {fields[FORM]!r} has no UPOS tag")
            tokens.append(fields)
    return tokens
