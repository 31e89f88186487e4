"""Train a small LambdaResNet, or its convolutional twin, and score it on images that it has not seen.

Files are .npz archives with `images` [count, channels, height, width] and `labels` [count]. With no files,
the network learns scikit-learn's handwritten digits.
"""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from imaging.classifier import Classifier, Epoch
from imaging.data import DataError, Images, digits, read_images, read_pair
from imaging.network import MIXERS

from graphcore.fluid import distributed

PLOT_FORMATS = (".png", ".svg", ".pdf")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--block", choices=MIXERS, default="lambda", help="each block's middle layer (default: lambda)")
    parser.add_argument("--train", type=Path, metavar="FILE", help="images to learn from")
    parser.add_argument("--test", type=Path, metavar="FILE", help="images to score (default: a fifth of --train)")
    parser.add_argument("--mirror", action="store_true", help="also learn from mirror images, which suits photographs")
    parser.add_argument("--epochs", type=int, help="passes over the data (default: 10 to 60, to suit its size)")
    parser.add_argument("--seed", type=int, default=0, help="fixes the first weights and the batches (default: 0)")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="where to draw the learning curves")
    args = parser.parse_args(argv)
    if args.test and not args.train:
        parser.error("--test needs --train")
    if args.epochs is not None and args.epochs < 1:
        parser.error("--epochs must be 1 or more")
    if not 0 <= args.seed < 2**32:
        parser.error("--seed must be from 0 to 4294967295")
    if args.plot and args.plot.suffix.lower() not in PLOT_FORMATS:
        parser.error(f"--plot needs a name that ends in {', '.join(PLOT_FORMATS)}, not {args.plot}")
    if args.plot and (args.plot.is_dir() or not os.access(args.plot.parent, os.W_OK)):
        parser.error(f"--plot needs a file's name in a folder that can be written to, not {args.plot}")
    return args


def read_data(args: argparse.Namespace) -> tuple[Images, Images]:
    """The training images and the test images."""
    if args.test:
        train, test = read_pair(args.train, args.test)
    else:
        train, test = (read_images(args.train) if args.train else digits()).hold_out()
    if not test:
        raise DataError(f"{args.train} has too few images to hold a fifth out; give --test")
    if (classes := len(np.unique(train.labels))) < 2:
        raise DataError(f"{args.train} has only one class to learn")
    if len(train) < distributed.world_size():
        raise DataError(f"{len(train)} images are too few for {distributed.world_size()} ranks")
    print(f"train: {len(train)} images of {train.format}, {classes} classes")
    print(f"{'test' if args.test else 'held out'}: {len(test)} images")
    if len(unseen := np.setdiff1d(test.labels, train.labels)):
        print(f"{len(unseen)} label(s) never seen in training will count as errors, such as {unseen[0]}")
    return train, test


def plot(history: list[Epoch], title: str, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and needed only here

    epochs, (losses, training, test) = range(1, len(history) + 1), zip(*history, strict=True)
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, subplot_kw={"xlabel": "epoch"})
    left.locator_params("x", integer=True)
    left.plot(epochs, losses, ".-")
    left.set_ylabel("training loss")
    right.plot(epochs, training, ".-", label="train")
    right.plot(epochs, test, ".-", label="test")
    right.set_ylabel("accuracy (%)")
    right.legend()
    figure.suptitle(title)
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        train, test = read_data(args)
    except DataError as error:
        sys.exit(f"error: {error}")
    classifier = Classifier(args.block, train, args.epochs, args.seed)
    title = f"{args.block} blocks, {classifier.weight_count:,} weights"
    print(title)
    history = classifier.train(test, args.mirror)
    print(f"accuracy {history[-1].test_accuracy:.2f}")
    if args.plot and distributed.rank() == 0:
        plot(history, title, args.plot)


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO() if distributed.rank() else sys.stdout):  # one rank speaks for all
        main()
