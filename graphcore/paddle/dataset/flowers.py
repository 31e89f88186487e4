"""Oxford's 102 flowers. A sample is 3 x 224 x 224 float32 values, flattened, and the class. Needs SciPy and OpenCV."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from graphcore.fluid.io.decorators import Reader, map_readers, xmap_readers
from graphcore.paddle.dataset import common
from graphcore.paddle.dataset._files import cycled, members
from graphcore.paddle.dataset.image import load_image_bytes, simple_transform
from graphcore_ops.ir.primitive import Array

__all__ = ["test", "train", "valid"]

_PREFIX = "http://paddlemodels.bj.bcebos.com/flowers/"
DATA_URL, DATA_MD5 = _PREFIX + "102flowers.tgz", "52808999861908f626f3c1f4e79d11fa"
LABEL_URL, LABEL_MD5 = _PREFIX + "imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"
SETID_URL, SETID_MD5 = _PREFIX + "setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"

# Paddle trains on the official test set, which is six times as large as the training set.
TRAIN_FLAG, TEST_FLAG, VALID_FLAG = "tstid", "trnid", "valid"

# Makes a sample of a JPEG file's contents and the class.
Mapper = Callable[[tuple[bytes, int]], Any]


def default_mapper(is_train: bool, sample: tuple[bytes, int]) -> tuple[Array, int]:
    jpeg, label = sample
    return simple_transform(load_image_bytes(jpeg), 256, 224, is_train, mean=[103.94, 116.78, 123.68]).ravel(), label


train_mapper, test_mapper = functools.partial(default_mapper, True), functools.partial(default_mapper, False)


def reader_creator(
    data_file: str,
    label_file: str,
    setid_file: str,
    dataset_name: str,
    mapper: Mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """With `use_xmap`, threads apply `mapper`, up to `buffered_size` samples ahead."""
    loadmat = importlib.import_module("scipy.io").loadmat
    # MATLAB counts both images and classes from 1.
    classes, numbers = loadmat(label_file)["labels"][0].tolist(), loadmat(setid_file)[dataset_name][0].tolist()
    labels = {f"jpg/image_{number:05}.jpg": int(classes[number - 1]) - 1 for number in numbers}

    def files() -> Iterator[tuple[bytes, int]]:
        return ((file.read(), labels[name]) for name, file in members(data_file, labels.__contains__))

    reader = cycled(files, cycle)
    return xmap_readers(mapper, reader, 4, buffered_size) if use_xmap else map_readers(mapper, reader)


def train(
    mapper: Mapper = train_mapper, buffered_size: int = 1024, use_xmap: bool = True, cycle: bool = False
) -> Reader:
    return reader_creator(*fetch(), TRAIN_FLAG, mapper, buffered_size, use_xmap, cycle)


def test(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True, cycle: bool = False) -> Reader:
    return reader_creator(*fetch(), TEST_FLAG, mapper, buffered_size, use_xmap, cycle)


def valid(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True) -> Reader:
    return reader_creator(*fetch(), VALID_FLAG, mapper, buffered_size, use_xmap)


def fetch() -> tuple[str, str, str]:
    return (
        common.download(DATA_URL, "flowers", DATA_MD5),
        common.download(LABEL_URL, "flowers", LABEL_MD5),
        common.download(SETID_URL, "flowers", SETID_MD5),
    )
