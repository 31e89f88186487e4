"""MNIST's handwritten digits. A sample is 784 float32 pixels in [-1, 1], and the digit."""

import gzip
from collections.abc import Iterator

import numpy as np

from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore_ops.ir.primitive import Array

__all__ = ["test", "train"]

URL_PREFIX = "https://dataset.bj.bcebos.com/mnist/"
TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = URL_PREFIX + "train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"
TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = URL_PREFIX + "train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"
TEST_IMAGE_URL, TEST_IMAGE_MD5 = URL_PREFIX + "t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"
TEST_LABEL_URL, TEST_LABEL_MD5 = URL_PREFIX + "t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"


def _read_idx(path: str, rank: int) -> Array:
    """An IDX file of bytes has a magic number and then each size, all as big-endian 32-bit integers."""
    with gzip.open(path) as file:
        magic, *shape = np.frombuffer(file.read(4 + 4 * rank), ">u4").tolist()
        if magic != 0x800 + rank:
            raise ValueError(f"{path} is not an IDX file of {'labels' if rank == 1 else 'images'}")
        return np.frombuffer(file.read(), "uint8").reshape(shape)


def reader_creator(image_filename: str, label_filename: str, buffer_size: int) -> Reader:
    """A reader of two gzipped IDX files, which converts `buffer_size` images at a time."""

    def samples() -> Iterator[tuple[Array, int]]:
        images, labels = _read_idx(image_filename, 3), _read_idx(label_filename, 1).tolist()
        if len(images) != len(labels):
            raise ValueError(f"{image_filename} has {len(images)} images, but {label_filename} {len(labels)} labels")
        for start in range(0, len(labels), buffer_size):
            pixels = images[start : start + buffer_size].astype("float32") / 255 * 2 - 1
            yield from zip(pixels.reshape(len(pixels), -1), labels[start : start + buffer_size], strict=True)

    return samples


def train() -> Reader:
    """The 60,000 training images."""
    images = common.download(TRAIN_IMAGE_URL, "mnist", TRAIN_IMAGE_MD5)
    return reader_creator(images, common.download(TRAIN_LABEL_URL, "mnist", TRAIN_LABEL_MD5), 100)


def test() -> Reader:
    """The 10,000 test images."""
    images = common.download(TEST_IMAGE_URL, "mnist", TEST_IMAGE_MD5)
    return reader_creator(images, common.download(TEST_LABEL_URL, "mnist", TEST_LABEL_MD5), 100)


def fetch() -> None:
    train()
    test()
