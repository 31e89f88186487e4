"""Loading, resizing and cropping images, which are height x width x channels in OpenCV's order: blue, green, red.

Decoding and resizing need OpenCV, whose very pixels Paddle's models were trained on.
"""

import importlib
import os
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid.io.decorators import batch
from graphcore.paddle.dataset._files import members
from graphcore_ops.ir.primitive import Array

__all__ = [
    "batch_images_from_tar",
    "center_crop",
    "left_right_flip",
    "load_and_transform",
    "load_image",
    "load_image_bytes",
    "random_crop",
    "resize_short",
    "simple_transform",
    "to_chw",
]


def _opencv() -> Any:
    return importlib.import_module("cv2")


def load_image_bytes(bytes: bytes, is_color: bool = True) -> Any:
    """The image that a file's contents encode, or None if they encode none."""
    return _opencv().imdecode(np.frombuffer(bytes, "uint8"), int(bool(is_color)))


def load_image(file: str, is_color: bool = True) -> Any:
    """The image in a file, or None if it cannot be read."""
    return _opencv().imread(os.fspath(file), int(bool(is_color)))


def resize_short(im: Array, size: int) -> Any:
    """Scale bicubically, until the shorter side has `size` pixels."""
    height, width = im.shape[:2]
    short = min(height, width)
    return _opencv().resize(im, (size * width // short, size * height // short), interpolation=_opencv().INTER_CUBIC)


def to_chw(im: Array, order: Sequence[int] = (2, 0, 1)) -> Array:
    """Put the channels first."""
    return im.transpose(order)


def _margins(im: Array, size: int) -> list[int]:
    if size > min(im.shape[:2]):
        raise fail(f"a square of {size} pixels does not fit in an image of shape {list(im.shape)}")
    return [side - size for side in im.shape[:2]]


def center_crop(im: Array, size: int, is_color: bool = True) -> Array:
    top, left = (margin // 2 for margin in _margins(im, size))
    return im[top : top + size, left : left + size]


def random_crop(im: Array, size: int, is_color: bool = True) -> Array:
    top, left = (np.random.randint(margin + 1) for margin in _margins(im, size))
    return im[top : top + size, left : left + size]


def left_right_flip(im: Array, is_color: bool = True) -> Array:
    return im[:, ::-1]


def simple_transform(
    im: Array, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: Any = None
) -> Array:
    """Resize, crop, put the channels first, and subtract a mean for each channel or each pixel, in float32.

    For training, the crop is random and half of the images are mirrored.
    """
    im = (random_crop if is_train else center_crop)(resize_short(im, resize_size), crop_size)
    if is_train and np.random.randint(2) == 0:
        im = left_right_flip(im)
    im = (to_chw(im) if im.ndim == 3 else im).astype("float32")
    if mean is not None:
        mean = np.asarray(mean, "float32")
        im -= mean[:, None, None] if mean.ndim == 1 and is_color else mean
    return im


def load_and_transform(
    filename: str, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: Any = None
) -> Array:
    """`simple_transform` of the image in a file."""
    if (im := load_image(filename, is_color)) is None:
        raise fail(f"{filename} is missing, or is not an image")
    return simple_transform(im, resize_size, crop_size, is_train, is_color, mean)


def batch_images_from_tar(
    data_file: str, dataset_name: str, img2label: Mapping[str, Any], num_per_batch: int = 1024
) -> str:
    """Pickle the labelled files of an archive in batches beside it, once. Gives a file that lists the batches."""
    folder, listing = Path(f"{data_file}_batch", dataset_name).absolute(), f"{data_file}_batch/{dataset_name}.txt"
    if not os.path.exists(listing):
        folder.mkdir(parents=True, exist_ok=True)
        files = ((file.read(), img2label[name]) for name, file in members(data_file, img2label.__contains__))
        paths = []
        for number, group in enumerate(batch(lambda: files, num_per_batch)()):
            contents = {"data": [data for data, _ in group], "label": [label for _, label in group]}
            paths.append(folder / f"batch_{number}")
            paths[-1].write_bytes(pickle.dumps(contents, protocol=2))
        Path(listing).write_text("".join(f"{path}\n" for path in paths))  # last, as it marks the work as done
    return listing
