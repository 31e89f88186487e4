"""PASCAL VOC 2012, for segmentation. A sample is an RGB image and each pixel's class, in uint8. Needs Pillow."""

import importlib
import io
import tarfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore_ops.ir.primitive import Array

__all__ = ["test", "train", "val"]

VOC_URL = "http://host.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"
VOC_MD5 = "6cd6e144f989b92b3379bac3b3de84fd"


def reader_creator(filename: str, sub_name: str) -> Reader:
    """A reader of the images that the archive lists under `sub_name`."""
    open_image = importlib.import_module("PIL.Image").open

    def samples() -> Iterator[tuple[Array, Array]]:
        with tarfile.open(filename) as tar:
            entries = {entry.name: entry for entry in tar}  # a search by name would go through all 36,000

            def file(name: str) -> IO[bytes]:
                contents = tar.extractfile(entries[f"VOCdevkit/VOC2012/{name}"])
                assert contents
                return io.BytesIO(contents.read())  # Pillow 13 asks for a fileno, which a tar's member lacks

            for name in file(f"ImageSets/Segmentation/{sub_name}.txt").read().decode().split():
                image, classes = file(f"JPEGImages/{name}.jpg"), file(f"SegmentationClass/{name}.png")
                yield np.array(open_image(image)), np.array(open_image(classes))

    return samples


def train() -> Reader:
    """The official training and validation sets together."""
    return reader_creator(fetch(), "trainval")


def test() -> Reader:
    """The official training set, as in Paddle: `train` includes it."""
    return reader_creator(fetch(), "train")


def val() -> Reader:
    """The official validation set: `train` includes it."""
    return reader_creator(fetch(), "val")


def fetch() -> str:
    return common.download(VOC_URL, "voc2012", VOC_MD5)
