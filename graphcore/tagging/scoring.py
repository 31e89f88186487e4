"""Token accuracy, and chunk F1 by the rules of the CoNLL shared tasks' conlleval script."""

from collections.abc import Iterable, Sequence

from graphcore.errors import ProgramError, fail, without_site
from graphcore.tagging.schemes import Notation
from graphcore.tagging.sentences import Tag, tags_for

Paths = Iterable[Sequence[Tag | None]]


def accuracy(y_true: Paths, y_pred: Paths) -> float:
    """The share of the labelled tokens that got the right tag."""
    hits = [true == found for true, found in zip(*_side_by_side(y_true, y_pred), strict=True) if true is not None]
    if not hits:
        raise fail("there is no labelled token to score")
    return sum(hits) / len(hits)


def chunk_f1(y_true: Paths, y_pred: Paths) -> float:
    """The harmonic mean of precision and recall over whole chunks, from 0 to 1. If there is none, an error says why."""
    return _f1(y_true, y_pred, None)


def summary(y_true: Paths, y_pred: Paths, trained: Sequence[Tag]) -> str:
    """A line like `accuracy 95.96 f1 93.61`, or the accuracy after a line that says why there is no F1."""
    line = f"accuracy {100 * accuracy(y_true, y_pred):.2f}"
    try:
        return f"{line} f1 {100 * _f1(y_true, y_pred, Notation.of(trained)):.2f}"
    except ProgramError as error:
        return f"{without_site(error)}\n{line}"


def _f1(y_true: Paths, y_pred: Paths, notation: Notation | None) -> float:
    # An O after each sentence keeps chunks from running on into the next.
    lines = _side_by_side(y_true, y_pred, between=["O"])
    true, found = ([tag for tag in line if tag is not None] for line in lines)
    notation = notation or Notation.of([*true, *found])
    if notation.problem:
        raise fail(f"no F1: {notation.problem}")
    if len(true) < len(lines[0]) or len(found) < len(lines[1]):
        raise fail("no F1: some tokens are unlabelled, so not all chunks are known")
    wanted, given = set(notation.chunks(true)), set(notation.chunks(found))
    if not wanted and not given:
        raise fail("no F1: there are no chunks, either true or predicted")
    return 2 * len(wanted & given) / (len(wanted) + len(given))


def _side_by_side(y_true: Paths, y_pred: Paths, between: Sequence[Tag] = ()) -> list[list[Tag | None]]:
    """The true tags of all sentences end to end, and the predicted ones."""
    predicted = [list(path) for path in y_pred]
    true = tags_for([len(path) for path in predicted], y_true)
    return [[tag for path in paths for tag in (*path, *between)] for paths in (true, predicted)]
