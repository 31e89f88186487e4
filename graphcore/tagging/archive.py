"""A trained pipeline as a NumPy archive: its weights by name, and everything else as JSON under `about`."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphcore.formats.folders import saving
from graphcore.tagging.features.templates import TemplateFeatures
from graphcore.tagging.models import MODELS
from graphcore.tagging.pipeline import MAX_TAGS, Features, Pipeline, Training, dict_features
from graphcore.tagging.rows import CorpusError

VERSION = 2  # version 1 has no feature dicts, and no "version", "marks_ends" or "training"


def save(pipeline: Pipeline, path: str | os.PathLike[str]) -> None:
    """An old file lasts until the new one is whole."""
    try:
        with saving(Path(path).parent) as create, create(Path(path).name or ".") as file:
            write(pipeline, file)
    except OSError as error:  # which may name a draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def load(path: str | os.PathLike[str]) -> Pipeline:
    with open(path, "rb") as file:
        try:
            return read(file)
        except CorpusError as error:
            raise CorpusError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error):
            raise CorpusError(f"{path}: this is not a whole tagger as graphcore saves it") from None


def write(pipeline: Pipeline, file: IO[bytes]) -> None:
    about = {
        "version": VERSION,
        "model": pipeline.model,
        "width": pipeline.features.width,
        "tags": pipeline.tags,
        "scheme": pipeline.scheme,
        "marks_ends": pipeline.states.marks_ends,
        "features": pipeline.features.learned(),
        "training": vars(pipeline.settings),
    }
    weights: dict[str, Any] = pipeline.weights()
    np.savez(file, about=json.dumps(about).encode(), **weights)


def read(file: IO[bytes]) -> Pipeline:
    with np.load(file, allow_pickle=False) as arrays:
        about = json.loads(arrays["about"].item())
        if about.get("version", 1) > VERSION:
            raise CorpusError(f"this tagger is in format {about['version']}, which needs a newer graphcore")
        if about["model"] not in MODELS:
            raise CorpusError(f"this tagger's model, {about['model']!r}, is not in MODELS")
        width, learned = about["width"], about["features"]
        if len(about["tags"]) > MAX_TAGS or width > len(learned.get("strings", ())):
            raise ValueError("the sizes do not agree")
        features: Features
        if width:
            features = TemplateFeatures(MODELS[about["model"]].templates(width), **learned)
        else:
            features = dict_features()(**learned)
        pipeline = Pipeline(about["model"], features, about["tags"], about["scheme"], about.get("marks_ends", False))
        pipeline.settings = Training(**about.get("training", {}))
        pipeline.set_weights(arrays)
    return pipeline
