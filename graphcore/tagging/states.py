"""The states of the CRF's chain. They are the tags, unless IOB2 is learnt as IOBES.

IOB2 shows where a chunk ends only by the next tag, so a linear model cannot learn which features go with an end. Given
a second state for each tag, for the last token of a chunk, it can. Well-formed paths of tags and of states pair up one
to one, so every probability of the tags is still exact.
"""

from collections.abc import Sequence

import numpy as np

from graphcore.chunk_tags import split_tags
from graphcore.fluid.layers import crf_allowed_transitions
from graphcore.tagging.schemes import Notation
from graphcore.tagging.sentences import Floats, Ids, Tag

_AT_THE_END = {"B": "S", "I": "E"}


class States:
    """State `i` is called `names[i]`, and stands for tag number `tags[i]`. The first states are the tags in order."""

    def __init__(self, tags: Sequence[Tag], scheme: str | None, marks_ends: bool) -> None:
        self.marks_ends, self.names, self.tags = marks_ends, list(tags), np.arange(len(tags))
        self._ending = np.arange(len(tags))  # each tag's state where a chunk ends
        if marks_ends:
            letters, kinds = split_tags(tags, Notation.of(tags).letter_last)
            inside, self._continues = np.flatnonzero(letters != "O"), letters == "I"
            parts = [*zip(letters, kinds, strict=True), *((_AT_THE_END[letters[i]], kinds[i]) for i in inside)]
            self.names = [f"{letter}-{kind}".removesuffix("" if kind else "-") for letter, kind in parts]
            self.tags = np.concatenate([self.tags, inside])
            self._ending[inside] = np.arange(len(tags), len(parts))
            scheme = "IOBES"
        self.allowed = crf_allowed_transitions(list(map(str, self.names)), scheme) if scheme else None

    def of(self, tags: Ids) -> Ids:
        """The states of well-formed sentences that lie end to end, from their tags' numbers."""
        if not self.marks_ends:
            return tags
        goes_on = np.append(self._continues[tags[1:]], False)  # no sentence starts with I
        return np.where(goes_on, tags, self._ending[tags])

    def by_tag(self, probabilities: Floats) -> Floats:
        """[tokens, tags], from [tokens, states]."""
        count = len(self._ending)
        summed = probabilities[:, :count].copy()
        summed[:, self.tags[count:]] += probabilities[:, count:]
        return summed
