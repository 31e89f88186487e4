"""Boston house prices. A sample is 13 features, each centred and divided by its range, and the price, in float64."""

import contextlib
import os

import numpy as np

from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore_ops.ir.primitive import Array

__all__ = ["test", "train"]

URL, MD5 = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data", "d4accdce7a25600298819f8e28e8d593"

feature_names = ["CRIM", "ZN", "INDUS", "CHAS", "NOX", "RM", "AGE", "DIS", "RAD", "TAX", "PTRATIO", "B", "LSTAT"]


def _split_table() -> list[Array]:
    """The first four fifths of the rows, and the rest."""
    table = np.loadtxt(fetch(), ndmin=2)
    # Fluid leaves a chart in this folder, and the book's first program counts on finding the folder there.
    with contextlib.suppress(OSError):
        os.mkdir("image")
    features = table[:, :-1]
    features[:] = (features - table.mean(axis=0)[:-1]) / np.ptp(features, axis=0)
    return np.split(table, [int(len(table) * 0.8)])


def _reader(rows: Array) -> Reader:
    return lambda: ((row[:-1], row[-1:]) for row in rows)


def train() -> Reader:
    return _reader(_split_table()[0])


def test() -> Reader:
    return _reader(_split_table()[1])


def predict_reader() -> tuple[Array]:
    """The features of the first test sample."""
    return (_split_table()[1][0, :-1],)


def fetch() -> str:
    return common.download(URL, "uci_housing", MD5)
