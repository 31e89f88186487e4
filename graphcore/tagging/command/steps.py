"""What `graphcore tag` does: read every file, train or load a tagger, score it, and tag new sentences."""

import argparse
import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path

from graphcore.errors import ProgramError, without_site
from graphcore.fluid import distributed
from graphcore.tagging import archive, scoring
from graphcore.tagging.command import spacing
from graphcore.tagging.corpus import Corpus, Token, columns_of, read_corpus, read_untagged
from graphcore.tagging.pipeline import DECODING_BATCH, MAX_TAGS, Pipeline, Training
from graphcore.tagging.rows import CorpusError, read_lines
from graphcore.tagging.sentences import Sentences

_GROUP = 8 * DECODING_BATCH  # sentences


def run(args: argparse.Namespace) -> str | None:
    """The message to exit with, if anything is wrong."""
    try:
        # Tagged rows have standard output to themselves, so that they can be sent to a file.
        messages = sys.stderr if args.tag or args.tag_text else sys.stdout
        with contextlib.redirect_stdout(io.StringIO() if distributed.rank() else messages):
            pipeline, new = _prepare(args)
    except CorpusError as error:
        return f"error: {error}"
    except ProgramError as error:
        return f"error: {without_site(error)}"
    except OSError as error:
        return f"error: {error.filename}: {error.strerror}"
    if new:
        if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack the words' characters
            sys.stdout.reconfigure(encoding="utf-8")
        with contextlib.suppress(BrokenPipeError):  # as under `| head`
            for group in _groups(new):
                print(_tagged_rows(pipeline, group, args.confidence), end="", flush=True)
    return None


def _prepare(args: argparse.Namespace) -> tuple[Pipeline, list[list[Token]]]:
    """A tagger, scored if there is a test corpus, and the new sentences. Every file is read before training."""
    if args.load:
        pipeline, train = archive.load(args.load), None
        if not pipeline.features.width:
            raise CorpusError(f"{args.load} reads feature dicts, which files do not hold: open it with Tagger.load")
        test = _read(args, args.test, words_alone=pipeline.features.width == 1) if args.test else None
    else:
        train, test = _read_training(args)
        pipeline = Pipeline.untrained(args.model or "bilstm", Sentences.of(train.sentences), train.tags)
    new = _read_new(args, pipeline)
    if test:
        _describe_test(args, test, pipeline)
    if train:
        settings = Training(args.epochs, random_state=args.seed or 0, verbose=True)
        pipeline.train(Sentences.of(train.sentences), train.tags, settings)
    if distributed.rank():  # the rest is for one rank to do
        return pipeline, []
    if args.save:
        archive.save(pipeline, args.save)
    if test:
        predicted = [path for group in _groups(test.sentences) for path in pipeline.named(group, pipeline.best(group))]
        if not (args.train or args.load):
            print(spacing.samples(test, predicted))
        print(scoring.summary(test.tags, predicted, pipeline.tags))
    return pipeline, new


def _read(args: argparse.Namespace, path: Path, words_alone: bool) -> Corpus:
    layout = {option: getattr(args, option) for option in ("word_column", "tag_column", "unlabelled", "comments")}
    features = [] if words_alone and args.feature_columns is None else args.feature_columns
    return read_corpus(path, args.encoding, feature_columns=features, **layout)


def _read_training(args: argparse.Namespace) -> tuple[Corpus, Corpus]:
    """The training corpus and the test corpus."""
    words_alone = bool(args.tag_text)  # running text has no other columns
    train = _read(args, args.train, words_alone) if args.train else spacing.python_manual()
    train, test = (train, _read(args, args.test, words_alone)) if args.test else train.hold_out()
    if test.width != train.width:
        raise CorpusError(f"{args.test} has {test.width} column(s) before the tag, but {args.train} has {train.width}")
    if (tags := len(_tags_of(train))) > MAX_TAGS:
        raise CorpusError(f"{args.train} has {tags} tags, and the limit is {MAX_TAGS}. Is the tag its last column?")
    print(f"train: {train.describe()}, {tags} tags")
    counted = (columns_of(token)[0] == str(at) for each in train.sentences for at, token in enumerate(each, 1))
    if train.width > 1 and all(counted):
        print("the words are 1, 2, 3 in every sentence: choose the columns with --word-column and --tag-column")
    return train, test


def _read_new(args: argparse.Namespace, pipeline: Pipeline) -> list[list[Token]]:
    """The sentences that are to be tagged, if there are any."""
    width = pipeline.features.width
    if args.tag:
        layout = {option: getattr(args, option) for option in ("word_column", "feature_columns", "comments")}
        chosen = (args.word_column, args.tag_column, args.feature_columns) != (None, None, None)
        return read_untagged(args.tag, width, args.encoding, any_width=chosen, **layout)
    if not args.tag_text:
        return []
    if width > 1:
        choices = "give rows with --tag, or train with an empty --feature-columns"
        raise CorpusError(f"this tagger reads {width} columns, and text has only words: {choices}")
    text = "\n".join(read_lines(args.tag_text, args.encoding))
    if not (lines := pipeline.tokenizer.sentences(text)):
        raise CorpusError(f"{args.tag_text}: there are no tokens in this file")
    return [[text[start:end] for start, end in line] for line in lines]


def _describe_test(args: argparse.Namespace, test: Corpus, pipeline: Pipeline) -> None:
    if test.width != (width := pipeline.features.width):
        raise CorpusError(f"{args.test} has {test.width} column(s) before the tag, but the tagger reads {width}")
    print(f"{'test' if args.test else 'held out'}: {test.describe()}")
    if unseen := sorted(_tags_of(test).difference(pipeline.tags)):
        print(f"{len(unseen)} tag(s) never seen in training will count as errors, such as {unseen[0]!a}")


def _tags_of(corpus: Corpus) -> set[str]:
    return {tag for path in corpus.tags for tag in path if tag is not None}


def _groups(sentences: list[list[Token]]) -> Iterator[Sentences]:
    """Some at a time, since their features and probabilities take far more memory than their words."""
    return (Sentences.of(sentences[first : first + _GROUP]) for first in range(0, len(sentences), _GROUP))


def _tagged_rows(pipeline: Pipeline, sentences: Sentences, confidence: bool) -> str:
    best, chances = pipeline.best_with_probabilities(sentences) if confidence else (pipeline.best(sentences), None)
    words = [token if isinstance(token, str) else "\t".join(token) for token in sentences.tokens]
    rows = [f"{word}\t{pipeline.tags[tag]}" for word, tag in zip(words, best.tolist(), strict=True)]
    if chances is not None:
        rows = [f"{row}\t{chance:.4f}" for row, chance in zip(rows, chances.tolist(), strict=True)]
    return "".join("\n".join(sentence) + "\n\n" for sentence in sentences.split(rows))
