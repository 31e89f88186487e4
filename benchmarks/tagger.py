"""Time the linear tagger beside python-crfsuite on one corpus, and score both.

graphcore is charged for its whole command: start-up, reading, features, training and decoding.
crfsuite is charged for training alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))

from tagging import scoring  # noqa: E402
from tagging.corpus import Corpus, CorpusError, Sentence, read_pair  # noqa: E402

# The usual CoNLL-2000 templates, as offsets from the token: for the word, and for each other column.
UNIGRAMS = [(-2,), (-1,), (0,), (1,), (2,)]
WORD_WINDOWS = [*UNIGRAMS, (-1, 0), (0, 1)]
COLUMN_WINDOWS = [*UNIGRAMS, (-2, -1), (-1, 0), (0, 1), (1, 2), (-2, -1, 0), (-1, 0, 1), (0, 1, 2)]


class Result(NamedTuple):
    scores: str
    wall: float
    cpu: float


def attributes(sentence: Sentence, position: int) -> list[str]:
    """crfsuite's features for one token."""
    found = ["start"] * (position == 0) + ["end"] * (position == len(sentence) - 1)
    for column in range(len(sentence[0]) - 1):
        for window in COLUMN_WINDOWS if column else WORD_WINDOWS:
            if position + window[0] >= 0 and position + window[-1] < len(sentence):
                found.append(f"{column}{window}=" + "\t".join(sentence[position + step][column] for step in window))
    return found


def run_crfsuite(train: Corpus, test: Corpus) -> Result:
    import pycrfsuite  # type: ignore[import-not-found]

    def items(sentence: Sentence) -> list[list[str]]:
        return [attributes(sentence, position) for position in range(len(sentence))]

    trainer = pycrfsuite.Trainer("lbfgs", {"c1": 0, "c2": 1}, verbose=False)
    for sentence, tags in zip(train.sentences, train.tags, strict=True):
        trainer.append(items(sentence), tags)
    with tempfile.TemporaryDirectory() as folder:
        model = os.path.join(folder, "model")
        wall, cpu = time.perf_counter(), time.process_time()
        trainer.train(model)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        tagger = pycrfsuite.Tagger()
        with tagger.open(model):
            predicted = [tagger.tag(items(sentence)) for sentence in test.sentences]
    return Result(scoring.summary(test.tags, predicted, scoring.marks_chunks(train.column(-1))), wall, cpu)


def run_graphcore(files: list[str]) -> Result:
    wall, before = time.perf_counter(), os.times()
    scores = last_line([sys.executable, str(EXAMPLES / "tag_sequences.py"), "--model", "linear", *files])
    wall, after = time.perf_counter() - wall, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Result(scores, wall, cpu)


def last_line(command: list[str]) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    return done.stdout.splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, required=True, metavar="FILE")
    parser.add_argument("--test", type=Path, required=True, metavar="FILE")
    parser.add_argument("--python", default=sys.executable, help="a Python that has python-crfsuite (default: this)")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)  # how --python runs this file
    args = parser.parse_args()

    if args.as_peer:
        try:
            print(json.dumps(run_crfsuite(*read_pair(args.train, args.test))))
        except (CorpusError, ImportError) as error:
            sys.exit(f"error: {error}")
        return

    files = ["--train", str(args.train), "--test", str(args.test)]
    ours = run_graphcore(files)
    peer = Result(*json.loads(last_line([args.python, __file__, "--as-peer", *files])))
    for name, result in (("graphcore, whole command", ours), ("crfsuite, training only", peer)):
        print(f"{name:26}{result.scores:26}{result.wall:6.1f} s wall {result.cpu:6.1f} s CPU")
    print(f"{'graphcore / crfsuite':52}{ours.wall / peer.wall:6.3f}   wall {ours.cpu / peer.cpu:6.3f}   CPU")


if __name__ == "__main__":
    main()
