"""Which tags may follow which, in the schemes that mark chunks."""

from collections.abc import Sequence

import numpy as np

from graphcore.chunk_tags import ALIASES, SCHEMES, has_letter, joins, spelling, split_tags
from graphcore.errors import fail
from graphcore_ops.ir.primitive import Array


def crf_allowed_transitions(tag_names: Sequence[str], scheme: str) -> Array:
    """The `allowed_transitions` under which only well-formed chunks are possible: bool [D + 2, D].

    `tag_names` lists the tags in the order of their ids. They are "O", a bare letter, or a letter and a type: either
    all as in "B-PER" and "B_PER", or all as in "PER-B" and "PER_B". `scheme` is "IOB2" (or "BIO"), "IOB1", "IOBES"
    (or "BIOES"), "BILOU" (or "BILUO") or "BMES".
    """
    if not isinstance(scheme, str) or ALIASES.get(scheme, scheme) not in SCHEMES:
        raise fail(f"the scheme must be one of {', '.join([*SCHEMES, *ALIASES])}, not {scheme!r}")
    if isinstance(tag_names, dict | set):
        raise fail(
            f"tag_names must list the tags in the order of their ids, which a {type(tag_names).__name__} may not"
        )
    rules = SCHEMES[ALIASES.get(scheme, scheme)]
    letter_last, misfits = spelling(tag_names, rules.letters)
    if misfits:
        form = "TYPE- before it" if letter_last else "-TYPE"
        raise fail(
            f"{misfits[0]!r} is not a tag of {scheme}, which are O, or one of {rules.letters} with an optional {form}"
        )
    tags = split_tags(tag_names, letter_last)
    before = tags.at(np.s_[:, None])
    cannot_start, cannot_end, separating = (
        has_letter(tags, letters) for letters in (rules.joins_previous, rules.joins_next, rules.separates)
    )
    moves = joins(before, tags) | ~(cannot_end[:, None] | cannot_start)
    moves &= ~separating | ((before.letter != "O") & (before.type == tags.type))
    return np.vstack([~(cannot_start | separating), ~cannot_end, moves])
