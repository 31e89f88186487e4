"""Token accuracy, and chunk F1 by the rules of the CoNLL shared tasks' conlleval script."""

import re
from collections.abc import Iterable, Sequence

Tags = Sequence[str]

CHUNK_TAG = re.compile(r"([BIESLU])(?:-(.+))?")
OPENING, CLOSING = "BSU", "ESLU"


def marks_chunks(tags: Iterable[str]) -> bool:
    """Whether a tag set is IOB1, IOB2, IOBES or BILOU, with or without chunk types."""
    inside = set(tags) - {"O"}
    return bool(inside) and all(CHUNK_TAG.fullmatch(tag) for tag in inside)


def chunks(tags: Tags) -> set[tuple[int, int, str]]:
    """The start, end and type of each chunk. A tag that cannot continue a chunk starts one."""
    found: list[tuple[int, int, str]] = []
    open_type = None
    for position, tag in enumerate(tags):
        if not (match := CHUNK_TAG.fullmatch(tag)):
            open_type = None
            continue
        prefix, kind = match[1], match[2] or ""
        start = found.pop()[0] if kind == open_type and prefix not in OPENING else position
        found.append((start, position + 1, kind))
        open_type = None if prefix in CLOSING else kind
    return set(found)


def accuracy(gold: Sequence[Tags], predicted: Sequence[Tags]) -> float:
    """The percentage of tokens with the right tag."""
    hits = [a == b for pair in zip(gold, predicted, strict=True) for a, b in zip(*pair, strict=True)]
    return 100 * sum(hits) / len(hits)


def chunk_f1(gold: Sequence[Tags], predicted: Sequence[Tags]) -> float:
    """The harmonic mean of precision and recall over whole chunks, as a percentage."""
    pairs = [(chunks(a), chunks(b)) for a, b in zip(gold, predicted, strict=True)]
    total = sum(len(a) + len(b) for a, b in pairs)
    return 200 * sum(len(a & b) for a, b in pairs) / total if total else 0.0


def summary(gold: Sequence[Tags], predicted: Sequence[Tags], chunked: bool) -> str:
    """A line like `accuracy 95.96 f1 93.61`."""
    line = f"accuracy {accuracy(gold, predicted):.2f}"
    return f"{line} f1 {chunk_f1(gold, predicted):.2f}" if chunked else line
