"""Time `Tagger` beside sklearn-crfsuite on the same feature dicts, and score both.

Each side runs in a process of its own, and is timed over `fit` and `predict` alone. Every `predict` gets dicts that
were built anew, as real ones are, so that no string's hash is known already.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

# The usual CoNLL-2000 templates, as offsets from the token: for the word, and for each other column.
UNIGRAMS = [(-2,), (-1,), (0,), (1,), (2,)]
WORD_WINDOWS = [*UNIGRAMS, (-1, 0), (0, 1)]
COLUMN_WINDOWS = [*UNIGRAMS, (-2, -1), (-1, 0), (0, 1), (1, 2), (-2, -1, 0), (-1, 0, 1), (0, 1, 2)]

TAGGERS = {
    "graphcore": ("graphcore.tagging", "Tagger", {}),
    # What sklearn-crfsuite's tutorial sets. Left to its defaults, it takes longer.
    "crfsuite": (
        "sklearn_crfsuite",
        "CRF",
        {"c1": 0.1, "c2": 0.1, "max_iterations": 100, "all_possible_transitions": True},
    ),
    "crfsuite-defaults": ("sklearn_crfsuite", "CRF", {}),
}
PREDICTIONS = 7


def windows(sentence, at):
    """The n-grams around a token."""
    found = {"start": at == 0, "end": at == len(sentence) - 1}
    for column in range(len(sentence[0])):
        for window in COLUMN_WINDOWS if column else WORD_WINDOWS:
            if at + window[0] >= 0 and at + window[-1] < len(sentence):
                found[f"{column}{window}"] = "|".join(sentence[at + step][column] for step in window)
    return found


def spelling(sentence, at):
    """The case and the endings of a word, and the case of its neighbours, with their other columns."""
    word = sentence[at][0]
    found = {"bias": 1.0, "last2": word[-2:], "last3": word[-3:], "digits": word.isdigit()}
    for step in (-1, 0, 1):
        if not 0 <= at + step < len(sentence):
            found[f"{step}:edge"] = True
            continue
        word, *others = sentence[at + step]
        found.update({f"{step}:word": word.lower(), f"{step}:title": word.istitle(), f"{step}:upper": word.isupper()})
        for column, value in enumerate(others):
            found.update({f"{step}:{column}": value, f"{step}:{column}:start": value[:2]})
    return found


FEATURES = {"windows": windows, "spelling": spelling}


def timed(function, *arguments):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure(name, features, train, tags, test):
    def dicts(sentences):
        return [[FEATURES[features](sentence, at) for at in range(len(sentence))] for sentence in sentences]

    module, estimator, options = TAGGERS[name]
    tagger, fit = timed(getattr(importlib.import_module(module), estimator)(**options).fit, dicts(train), tags)
    predictions, seconds = zip(*(timed(tagger.predict, dicts(test)) for _ in range(PREDICTIONS)))
    return [list(path) for path in predictions[0]], [fit, seconds[0], statistics.median(seconds)]


def compare(args):
    from graphcore.tagging import read_corpus, scoring
    from graphcore.tagging.corpus import columns_of

    train, test = read_corpus(args.train), read_corpus(args.test)
    rows = [[list(map(columns_of, sentence)) for sentence in corpus.sentences] for corpus in (train, test)]
    trained = sorted({tag for path in train.tags for tag in path})
    print(f"{'':56}{'fit':>9}{'first predict':>15}{'predict':>9}")
    for features in args.features:
        seconds = {}
        for name in ["graphcore", *args.peers]:
            command = [sys.executable if name == "graphcore" else args.python, __file__, "--measure"]
            job = json.dumps([name, features, rows[0], train.tags, rows[1]])
            predicted, seconds[name] = json.loads(subprocess.check_output(command, input=job, text=True))
            scores = scoring.summary(test.tags, predicted, trained).splitlines()[-1]
            print(f"{features:10}{name:20}{scores:26}" + "{:7.1f} s{:13.3f} s{:7.3f} s".format(*seconds[name]))
            if name != "graphcore":
                ratios = [peer / ours for peer, ours in zip(seconds[name], seconds["graphcore"])]
                print(f"{'':10}{name + ' / graphcore':46}" + "{:7.1f}{:15.1f}{:9.1f}".format(*ratios), flush=True)


def main():
    if sys.argv[1:] == ["--measure"]:  # how `compare` runs this file
        return json.dump(measure(*json.load(sys.stdin)), sys.stdout)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, required=True, metavar="FILE")
    parser.add_argument("--test", type=Path, required=True, metavar="FILE")
    parser.add_argument("--python", default=sys.executable, help="a Python that has sklearn-crfsuite (default: this)")
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--peers", nargs="*", choices=list(TAGGERS)[1:], default=["crfsuite"])
    try:
        compare(parser.parse_args())
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
