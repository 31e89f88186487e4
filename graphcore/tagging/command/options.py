"""The options of `graphcore tag`. They stand apart from its work, so that `graphcore --help` loads nothing."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from graphcore.tagging import require

DESCRIPTION = """Train a CRF tagger, score it on sentences it has not seen, and tag new text with it. Files hold CoNLL
columns (word first, tag last) or CoNLL-U, and may be gzipped; - is standard input. With no files, the tagger learns to
put the spaces back into Python's own manual."""


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command as a script of its own."""
    parser = argparse.ArgumentParser()
    if message := declare(parser)(parser.parse_args(argv)):
        sys.exit(message)


def declare(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], str | None]:
    """Add the options. The result runs the command, and returns a message if that fails."""
    parser.description = DESCRIPTION
    parser.add_argument("--model", help="what scores the tags: bilstm or linear (default: bilstm)")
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
    layout = parser.add_argument_group("the files' layout", "Columns count from 1, or from -1 for the last.")
    layout.add_argument("--word-column", type=column, metavar="N", help="default: 1, or FORM in CoNLL-U")
    layout.add_argument("--tag-column", type=column, metavar="N", help="default: -1, or UPOS in CoNLL-U")
    between = "default: those between the word and the tag, or none in CoNLL-U"
    layout.add_argument("--feature-columns", type=column, nargs="*", metavar="N", help=between)
    layout.add_argument("--unlabelled", metavar="TAG", help="what stands in for a tag that is not known")
    whether = "whether there are comments above sentences (default: judge by the rows)"
    layout.add_argument("--comments", action=argparse.BooleanOptionalAction, help=whether)

    def action(args: argparse.Namespace) -> str | None:
        _check(parser, args)
        try:
            run: Callable[[argparse.Namespace], str | None] = require("command.steps").run
        except ModuleNotFoundError as error:
            return f"error: {error}"
        if args.model not in (None, *(models := require("models").MODELS)):
            parser.error(f"--model must be {' or '.join(models)}, not {args.model!r}")
        return run(args)

    return action


def column(text: str) -> int:
    """A column's number, as an index."""
    if not (number := int(text)):
        raise argparse.ArgumentTypeError("columns count from 1")
    return number - 1 if number > 0 else number


def _check(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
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
    for option in ("word_column", "tag_column", "feature_columns", "unlabelled", "comments"):
        if getattr(args, option) is not None and not (args.train or args.test or args.tag):
            parser.error(f"--{option.replace('_', '-')} describes the rows of --train, --test or --tag")
