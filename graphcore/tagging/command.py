"""Train a BiLSTM-CRF tagger, score it on sentences it has not seen, and tag new text with it.

Files hold CoNLL columns (word first, tag last) or CoNLL-U, and may be gzipped. With no files, the tagger
learns to put the spaces back into Python's own manual.
"""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tagging import scoring, spacing
from tagging.corpus import Corpus, CorpusError, read_corpus, read_pair, read_untagged
from tagging.models import MODELS
from tagging.tagger import Tagger
from tagging.text import read_text

from graphcore.fluid import distributed

MAX_TAGS = 2000  # the CRF's time grows with the square of this


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="what scores the tags (default: bilstm)")
    parser.add_argument("--train", type=Path, metavar="FILE", help="sentences to learn from")
    parser.add_argument("--test", type=Path, metavar="FILE", help="sentences to score (default: --train's last tenth)")
    parser.add_argument("--save", type=Path, metavar="FILE", help="where to keep the trained tagger")
    parser.add_argument("--load", type=Path, metavar="FILE", help="a saved tagger to use, instead of training one")
    new = parser.add_mutually_exclusive_group()
    new.add_argument("--tag", type=Path, metavar="FILE", help="rows to tag, like the training file's")
    new.add_argument("--tag-text", type=Path, metavar="FILE", help="running text to tag, a sentence on each line")
    parser.add_argument("--confidence", action="store_true", help="print each new tag's probability after it")
    parser.add_argument("--encoding", default="utf-8", help="the files' encoding (default: utf-8)")
    parser.add_argument("--epochs", type=int, help="passes over the data (default: to suit the model and the corpus)")
    parser.add_argument("--seed", type=int, help="fixes every random choice (default: 0)")
    args = parser.parse_args(argv)
    if args.load:
        for option in ("model", "train", "save", "epochs", "seed"):
            if getattr(args, option) is not None:
                parser.error(f"--{option} is for training, so it does not go with --load")
        if not (args.test or args.tag or args.tag_text):
            parser.error("--load needs --test, --tag or --tag-text")
    elif args.test and not args.train:
        parser.error("--test needs --train or --load")
    if args.confidence and not (args.tag or args.tag_text):
        parser.error("--confidence needs --tag or --tag-text")
    if args.epochs is not None and args.epochs < 1:
        parser.error("--epochs must be 1 or more")
    if args.seed is not None and args.seed < 0:
        parser.error("--seed must be 0 or more")
    if args.save and (args.save.is_dir() or not os.access(args.save.parent, os.W_OK)):
        parser.error(f"--save needs a file's name in a folder that can be written to, not {args.save}")
    if args.save and args.save.resolve() in [
        f.resolve() for f in (args.train, args.test, args.tag, args.tag_text) if f
    ]:
        parser.error(f"--save would overwrite {args.save}, which is an input")
    return args


def read_training(args: argparse.Namespace) -> tuple[Corpus, Corpus]:
    """The training corpus and the test corpus."""
    if args.test:
        train, test = read_pair(args.train, args.test, args.encoding)
    else:
        train, test = (read_corpus(args.train, args.encoding) if args.train else spacing.python_manual()).hold_out()
    if (tags := len(set(train.column(-1)))) > MAX_TAGS:
        raise CorpusError(f"{args.train} has {tags} tags, and the limit is {MAX_TAGS}. Is the tag its last column?")
    print(f"train: {train.describe()}, {tags} tags")
    return train, test


def read_new(args: argparse.Namespace, tagger: Tagger) -> Corpus | None:
    """The sentences that are to be tagged, if there are any."""
    if args.tag_text and tagger.width > 1:
        raise CorpusError(f"this tagger reads {tagger.width} columns, and text has only words: give rows with --tag")
    if args.tag_text:
        return read_text(args.tag_text, tagger.features.words, args.encoding)
    return read_untagged(args.tag, tagger.width, args.encoding) if args.tag else None


def describe_test(args: argparse.Namespace, test: Corpus, tagger: Tagger) -> None:
    if test.width != tagger.width:
        raise CorpusError(f"{args.test} has {test.width} column(s) before the tag, but the tagger reads {tagger.width}")
    print(f"{'test' if args.test else 'held out'}: {test.describe()}")
    if unseen := sorted(set(test.column(-1)).difference(tagger.tags)):
        print(f"{len(unseen)} tag(s) never seen in training will count as errors, such as {unseen[0]!a}")


def prepare(args: argparse.Namespace) -> tuple[Tagger, Corpus | None]:
    """A tagger, scored if there is a test corpus, and the new sentences. Every file is read before training."""
    if args.load:
        tagger, train = Tagger.load(args.load), None
        test = read_corpus(args.test, args.encoding) if args.test else None
    else:
        train, test = read_training(args)
        tagger = Tagger.untrained(args.model or "bilstm", train)
    new = read_new(args, tagger)
    if test:
        describe_test(args, test, tagger)
    if train:
        tagger.train(train, args.epochs, args.seed or 0)
    if distributed.rank():  # the rest is for one rank to do
        return tagger, None
    if args.save:
        tagger.save(args.save)
    if test:
        predicted = tagger.tag(test)
        if not (args.train or args.load):
            print(spacing.samples(test, predicted))
        print(scoring.summary(test.tags, predicted, chunked=scoring.marks_chunks(tagger.tags)))
    return tagger, new


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        # Tagged rows have standard output to themselves, so that they can be sent to a file.
        messages = sys.stderr if args.tag or args.tag_text else sys.stdout
        with contextlib.redirect_stdout(io.StringIO() if distributed.rank() else messages):
            tagger, new = prepare(args)
    except CorpusError as error:
        sys.exit(f"error: {error}")
    if new:
        columns = [tagger.tag(new)]
        if args.confidence:
            columns.append([[f"{chance:.4f}" for chance in chances] for chances in tagger.confidences(new)])
        for sentence in zip(new.sentences, *columns, strict=True):
            print("".join("\t".join((*token[:-1], *added)) + "\n" for token, *added in zip(*sentence, strict=True)))


if __name__ == "__main__":
    main()
