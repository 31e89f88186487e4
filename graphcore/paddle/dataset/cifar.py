"""CIFAR-10 and CIFAR-100. A sample is 3 x 32 x 32 float32 values in [0, 1], flattened, and the class."""

from collections.abc import Iterator

from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore.paddle.dataset._files import cycled, members, unpickle_data
from graphcore_ops.ir.primitive import Array

__all__ = ["test10", "test100", "train10", "train100"]

URL_PREFIX = "https://dataset.bj.bcebos.com/cifar/"
CIFAR10_URL, CIFAR10_MD5 = URL_PREFIX + "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
CIFAR100_URL, CIFAR100_MD5 = URL_PREFIX + "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"


def reader_creator(filename: str, sub_name: str, cycle: bool = False) -> Reader:
    """A reader of the archive's batches whose names contain `sub_name`."""

    def samples() -> Iterator[tuple[Array, int]]:
        batch = None
        for _, file in members(filename, lambda name: sub_name in name):
            batch = unpickle_data(file)
            labels = batch[b"labels" if b"labels" in batch else b"fine_labels"]
            for pixels, label in zip(batch[b"data"], labels, strict=True):
                yield pixels.astype("float32") / 255, int(label)
        if batch is None:
            raise FileNotFoundError(f"{filename} holds no file with {sub_name!r} in its name")

    return cycled(samples, cycle)


def train10(cycle: bool = False) -> Reader:
    return reader_creator(common.download(CIFAR10_URL, "cifar", CIFAR10_MD5), "data_batch", cycle)


def test10(cycle: bool = False) -> Reader:
    return reader_creator(common.download(CIFAR10_URL, "cifar", CIFAR10_MD5), "test_batch", cycle)


def train100() -> Reader:
    return reader_creator(common.download(CIFAR100_URL, "cifar", CIFAR100_MD5), "train")


def test100() -> Reader:
    return reader_creator(common.download(CIFAR100_URL, "cifar", CIFAR100_MD5), "test")


def fetch() -> None:
    train10()
    train100()
