"""Finds out which chunking scheme, if any, a corpus keeps to."""

import itertools

import graphcore.fluid as fluid
from tagging.corpus import Corpus


def find_scheme(corpus: Corpus, tags: list[str]) -> str | None:
    """Names are not enough: IOB1 has the tags of IOB2, but starts most chunks with I."""
    numbers = {tag: number for number, tag in enumerate(tags)}
    paths = {tuple(numbers[tag] for tag in sentence) for sentence in corpus.tags}
    moves = {(0, path[0]) for path in paths} | {(1, path[-1]) for path in paths}
    moves |= {(2 + before, after) for path in paths for before, after in itertools.pairwise(path)}
    for scheme in ("IOB2", "IOBES", "BILOU", "BMES"):
        try:
            allowed = fluid.layers.crf_allowed_transitions(tags, scheme)
        except ValueError:
            continue
        fits_any_length = (allowed[0] & allowed[1] & allowed[2:].diagonal()).any()
        if fits_any_length and all(allowed[move] for move in moves):
            return scheme
    return None
