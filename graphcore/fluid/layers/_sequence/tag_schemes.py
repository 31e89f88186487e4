"""Which tags may follow which, in the schemes that mark chunks."""

import re
from collections.abc import Sequence

import numpy as np

from graphcore.errors import fail
from graphcore_ops.ir.primitive import Array

# For each scheme: its letters, those that go on with a chunk, and those after which a chunk must go on.
_SCHEMES = {
    "IOB2": ("BIO", "I", ""),
    "IOBES": ("BIESO", "IE", "BI"),
    "BILOU": ("BILUO", "IL", "BI"),
    "BMES": ("BMESO", "ME", "BM"),
}


def crf_allowed_transitions(tag_names: Sequence[str], scheme: str) -> Array:
    """The `allowed_transitions` under which only well-formed chunks are possible: bool [D + 2, D].

    `tag_names` lists the tags in the order of their ids, as "B-PER", "B_PER", a bare letter or "O".
    `scheme` is "IOB2", "IOBES", "BILOU" or "BMES".
    """
    if scheme not in _SCHEMES:
        raise fail(f"the scheme must be one of {', '.join(_SCHEMES)}, not {scheme!r}")
    if isinstance(tag_names, dict | set):
        raise fail(
            f"tag_names must list the tags in the order of their ids, which a {type(tag_names).__name__} may not"
        )
    letters, continuing, unfinished = _SCHEMES[scheme]
    for name in tag_names:
        if not isinstance(name, str) or not re.fullmatch(f"O|[{letters[:-1]}]([-_].+)?", name, re.DOTALL):
            raise fail(
                f"{name!r} is not a tag of {scheme}, which are O, or one of {letters[:-1]} with an optional -TYPE"
            )
    continues, must_go_on, may_go_on = (
        np.array([name[0] in group for name in tag_names], bool) for group in (continuing, unfinished, letters[:2])
    )
    types = np.array([name[2:] for name in tag_names], str)
    moves = np.where(continues, may_go_on[:, None] & (types[:, None] == types), ~must_go_on[:, None])
    return np.vstack([~continues, ~must_go_on, moves])
