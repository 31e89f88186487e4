#!/usr/bin/env python3
"""Run one tagger from several threads on ever-changing batches. Check each answer, and watch the memory.

Every sentence's cost and emission gradient must be what it gave alone, before any thread started.
"""

import argparse
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from graphcore import fluid
from graphcore.fluid import layers

WORDS, TAGS, SENTENCES, STAGES = 1000, 9, 500, 10


def build():
    words, tags = (fluid.data(name, [-1, 1], "int64", lod_level=1) for name in ("words", "tags"))
    vectors = layers.embedding(words, [WORDS, 32])
    both = [layers.dynamic_gru(layers.fc(vectors, 96), 32, is_reverse=back) for back in (False, True)]
    scores = layers.fc(layers.concat(both, 1), TAGS)
    costs = layers.linear_chain_crf(scores, tags, "crfw")
    fetches, exe = [costs, *fluid.gradients(costs, scores)], fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())

    def run(sentences):
        rows, lengths = np.concatenate(sentences), [list(map(len, sentences))]
        columns = {"words": rows[:, :1], "tags": rows[:, 1:]}
        feed = {name: fluid.create_lod_tensor(column, lengths, exe.place) for name, column in columns.items()}
        return [np.array(each) for each in exe.run(feed=feed, fetch_list=fetches, return_numpy=False)]

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=4)
    args = parser.parse_args()
    rng, run = np.random.default_rng(0), build()
    sentences = [rng.integers((WORDS, TAGS), size=(length, 2)) for length in rng.integers(1, 120, SENTENCES)]
    alone = [run([sentence]) for sentence in sentences]

    def wrong_answers(seed):
        own, wrong = np.random.default_rng(seed), 0
        for _ in range(args.runs // (STAGES * args.threads)):
            chosen = own.integers(SENTENCES, size=own.choice([1, 1, 2, 3, 5, 12]))
            wanted = map(np.concatenate, zip(*[alone[k] for k in chosen], strict=True))
            pairs = zip(run([sentences[k] for k in chosen]), wanted, strict=True)
            wrong += not all(np.allclose(got, want, 1e-4, 1e-5) for got, want in pairs)
        return wrong

    wrong = 0
    with ThreadPoolExecutor(args.threads) as pool:
        for stage in range(1, STAGES + 1):
            wrong += sum(pool.map(wrong_answers, [(stage, thread) for thread in range(args.threads)]))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{stage * args.runs // STAGES:>9,} runs, {wrong} wrong, {peak:.1f} MB at the peak", flush=True)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
