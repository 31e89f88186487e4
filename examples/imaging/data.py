"""Labelled images: reading them, setting some aside, and dealing the rest into batches."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

MAX_BYTES = 2**31  # of a file's arrays, once they are decompressed


class DataError(Exception):
    """A file cannot be used. The message names it and says why."""


@dataclass(frozen=True)
class Images:
    """`pixels` is [count, channels, height, width]. `names` says what the labels stand for, if that is known."""

    pixels: Array
    labels: Array
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array | slice) -> "Images":
        return replace(self, pixels=self.pixels[rows], labels=self.labels[rows])

    @property
    def format(self) -> str:
        kind = "floats" if self.pixels.dtype.kind == "f" else "integers"
        return f"{'x'.join(map(str, self.pixels.shape[1:]))} {kind}"

    def hold_out(self) -> tuple["Images", "Images"]:
        """The images to train on, and a fifth of each class to test on. It is the same fifth on every run."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        by_class = shuffled[self.labels[shuffled].argsort(kind="stable")]
        return self[np.delete(by_class, np.s_[4::5])], self[by_class[4::5]]

    def batches(
        self, size: int, random: np.random.Generator, mirror: bool, rank: int = 0, ranks: int = 1
    ) -> Iterator["Images"]:
        """One epoch of equal batches, shuffled, shifted and perhaps mirrored. The remainder sits this epoch out.

        Each of several `ranks` has an equal share of every class, and as many batches as the others.
        """
        share = np.sort(self.labels.argsort(kind="stable")[rank::ranks])
        order = random.permutation(share)[: len(self) // ranks]
        for rows in order[: len(order) // size * size].reshape(-1, size):
            batch = self[rows]
            pixels = shifted(batch.pixels, random)
            if mirror:
                pixels = np.where(random.random((size, 1, 1, 1)) < 0.5, pixels[..., ::-1], pixels)
            yield replace(batch, pixels=pixels)


def shifted(pixels: Array, random: np.random.Generator) -> Array:
    """Each image moved by up to an eighth of its height and width. Its edges fill the gap."""
    count, _, height, width = pixels.shape
    down, across = height // 8, width // 8
    padded = np.pad(pixels, [(0, 0), (0, 0), (down, down), (across, across)], mode="edge")
    tops, lefts = (random.integers(2 * reach + 1, size=count) for reach in (down, across))
    return sliding_window_view(padded, (height, width), axis=(2, 3))[np.arange(count), :, tops, lefts]


def digits() -> Images:
    """scikit-learn's 1,797 handwritten digits, of 8x8 pixels."""
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    loaded = load_digits()
    return Images(loaded.images[:, None], loaded.target)


def read_images(path: Path) -> Images:
    """The `images`, `labels` and optional `classes` of an .npz file."""
    try:
        arrays = _read_arrays(path)
        pixels = _checked_pixels(arrays["images"])
        names = tuple(arrays["classes"].astype(str).ravel().tolist()) if "classes" in arrays else ()
        return Images(pixels, _checked_labels(arrays["labels"], len(pixels)), names)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError) as error:
        raise DataError(f"{path}: this is not an .npz file, or it is damaged ({error})") from None
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def read_pair(train_path: Path, test_path: Path) -> tuple[Images, Images]:
    """Training and test images, which must be alike."""
    train, test = read_images(train_path), read_images(test_path)
    if train.format != test.format:
        raise DataError(f"{test_path} has images of {test.format}, but {train_path} has {train.format}")
    if train.names and test.names and train.names != test.names:
        raise DataError(f"{test_path} and {train_path} list different `classes`, so their labels do not match")
    return train, test


def _read_arrays(path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if not {"images", "labels"} <= members.keys():
            raise ValueError(f"it needs arrays named `images` and `labels`, but has {ascii(list(members))[:100]}")
        members = {key: members[key] for key in ("images", "labels", "classes") if key in members}
        if (size := sum(member.file_size for member in members.values())) > MAX_BYTES:
            raise ValueError(f"its arrays take {size:,} bytes, and the limit is {MAX_BYTES:,}")
        arrays = {}
        for key, member in members.items():
            with archive.open(member) as stream:
                try:
                    arrays[key] = np.lib.format.read_array(stream, allow_pickle=False)
                except ValueError as error:
                    raise ValueError(f"`{key}` is not a plain array ({str(error)[:100]})") from None
        return arrays


def _checked_pixels(images: Array) -> Array:
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "biuf":
        expected = "numbers of shape [count, channels, height, width]"
        raise ValueError(f"`images` must be {expected}, not {images.dtype.name}{list(images.shape)}")
    if not max(abs(float(images.min())), abs(float(images.max()))) < 1e30:
        raise ValueError("`images` holds NaN, infinity or a number beyond 1e30")
    if images.ndim == 3:
        return images[:, None]
    channels_last = images.shape[3] <= 4 < images.shape[1]
    return images.transpose(0, 3, 1, 2) if channels_last else images


def _checked_labels(labels: Array, count: int) -> Array:
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(f"`labels` must be one number for each of {count} images, not of shape {list(labels.shape)}")
    whole = labels.dtype.kind == "f" and (abs(labels.astype(float)) < 2**53).all() and not (labels % 1).any()
    if labels.dtype.kind not in "biu" and not whole:
        raise ValueError(f"`labels` must be whole numbers, but holds other {labels.dtype.name} values")
    return labels.ravel().astype(np.int64)
