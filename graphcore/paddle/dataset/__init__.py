"""Readers of the public data sets that Paddle's tutorials use, as `paddle.dataset`. Each loads when first named."""

import sys as _sys

from graphcore.fluid.compat.absent import explain_missing_names as _explain_missing_names

__all__ = [
    "cifar",
    "common",
    "conll05",
    "flowers",
    "image",
    "imdb",
    "imikolov",
    "mnist",
    "movielens",
    "sentiment",
    "uci_housing",
    "voc2012",
    "wmt14",
    "wmt16",
]

_explain_missing_names(_sys.modules[__name__], lazy=__all__)
