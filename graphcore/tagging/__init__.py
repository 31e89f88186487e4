"""Sequence tagging: a scikit-learn estimator, readers for corpora, and scores. It needs the `tagging` extra."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphcore.tagging.corpus import read_corpus
    from graphcore.tagging.estimator import Tagger
    from graphcore.tagging.models import MODELS
    from graphcore.tagging.rows import CorpusError
    from graphcore.tagging.scoring import chunk_f1
    from graphcore.tagging.spans import Span

__all__ = ["MODELS", "CorpusError", "Span", "Tagger", "chunk_f1", "read_corpus"]

# Names are imported when they are used, because scikit-learn takes a second, and `graphcore tag` does without it.
_HOMES = {
    "MODELS": "models",
    "CorpusError": "rows",
    "Span": "spans",
    "Tagger": "estimator",
    "chunk_f1": "scoring",
    "read_corpus": "corpus",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(require(_HOMES[name]), name)


def require(module: str) -> Any:
    """A module of this package, or an error that names the extra."""
    try:
        return importlib.import_module(f"{__name__}.{module}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("sklearn", "tqdm"):
            raise
        raise ModuleNotFoundError(f"{error}: pip install 'graphcore-fluid[tagging]'", name=error.name) from None
