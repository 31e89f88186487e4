"""Train a CRF tagger, and score it on sentences it has not seen.

Files hold CoNLL columns (word first, tag last) or CoNLL-U, and may be gzipped. With no files, the tagger
learns to put the spaces back into Python's own manual.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tagging import scoring, spacing
from tagging.corpus import Corpus, CorpusError, read_corpus, read_pair
from tagging.models import MODELS
from tagging.tagger import Tagger

MAX_TAGS = 2000  # the CRF's time grows with the square of this


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="linear", help="what scores the tags (default: linear)")
    parser.add_argument("--train", type=Path, metavar="FILE", help="sentences to learn from")
    parser.add_argument("--test", type=Path, metavar="FILE", help="sentences to score (default: --train's last tenth)")
    parser.add_argument("--encoding", default="utf-8", help="the files' encoding (default: utf-8)")
    parser.add_argument("--epochs", type=int, help="passes over the data (default: 4, or more for a small corpus)")
    parser.add_argument("--seed", type=int, default=0, help="fixes every random choice (default: 0)")
    args = parser.parse_args(argv)
    if args.test and not args.train:
        parser.error("--test needs --train")
    if args.epochs is not None and args.epochs < 1:
        parser.error("--epochs must be 1 or more")
    if args.seed < 0:
        parser.error("--seed must be 0 or more")
    return args


def load(args: argparse.Namespace) -> tuple[Corpus, Corpus]:
    """The training corpus and the test corpus."""
    if args.test:
        return read_pair(args.train, args.test, args.encoding)
    whole = read_corpus(args.train, args.encoding) if args.train else spacing.python_manual()
    return whole.hold_out()


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        train, test = load(args)
    except CorpusError as error:
        sys.exit(f"error: {error}")

    tags = sorted(set(train.column(-1)))
    if len(tags) > MAX_TAGS:
        sys.exit(f"error: {args.train} has {len(tags)} tags, and the limit is {MAX_TAGS}. Is the tag its last column?")
    print(f"train: {train.describe()}, {len(tags)} tags")
    print(f"{'test' if args.test else 'held out'}: {test.describe()}")
    if unseen := sorted(set(test.column(-1)).difference(tags)):
        print(f"{len(unseen)} tag(s) never seen in training will count as errors, such as {unseen[0]!a}")

    tagger = Tagger(MODELS[args.model](train), tags, args.seed)
    tagger.train(train, args.epochs)
    predicted = tagger.tag(test)

    if not args.train:
        print(spacing.samples(test, predicted))
    print(scoring.summary(test.tags, predicted, chunked=scoring.marks_chunks(tags)))


if __name__ == "__main__":
    main()
