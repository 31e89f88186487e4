#!/usr/bin/env python3
"""Time graphcore.torch as PyTorch's users call it: the CRF beside pytorch-crf, the lambda layer beside its Fluid form.

Run it with a Python that has graphcore[torch], after peers.sh. Each contender has a process of its own, and they take
turns. Every CRF batch has new lengths. A figure is the median step of the contender's median turn.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

sys.dont_write_bytecode = True
PEER = os.environ.get("PEERS", os.path.expanduser("~/.cache/graphcore-peers")) + "/modern/bin/python"
# name: (sizes, the least speed as a multiple of the first rival's)
CRF_SIZES = {
    "one": ({"batch": 1, "longest": 30, "tags": 9}, None),
    "conll": ({"batch": 32, "longest": 50, "tags": 9}, 20),
    "ner": ({"batch": 64, "longest": 50, "tags": 17}, 20),
    "pieces": ({"batch": 16, "longest": 128, "tags": 37}, 20),
}
LAMBDA_SIZES = {
    "r23": {"batch": 8, "channels": 256, "side": 14, "r": 23, "u": 1},
    "r7": {"batch": 8, "channels": 128, "side": 28, "r": 7, "u": 4},
    "global": {"batch": 8, "channels": 256, "side": 14, "r": None, "u": 1},
    # PyTorch's own threads are then busy just before each call.
    "relus": {"batch": 8, "channels": 256, "side": 14, "r": 23, "u": 1, "between_ops": True},
}


def crf(contender, trains, batch, longest, tags):
    import torch

    if contender == "graphcore.torch":
        from graphcore.torch import CRF
    else:
        from torchcrf import CRF
    torch.manual_seed(0)
    module, rng = CRF(tags, batch_first=True), np.random.default_rng(0)

    def batches():
        while True:
            lengths = rng.integers(longest // 5, longest + 1, batch)
            mask = np.arange(lengths.max()) < lengths[:, None]
            emissions = rng.standard_normal((*mask.shape, tags), "float32")
            yield [torch.from_numpy(x) for x in (emissions, rng.integers(tags, size=mask.shape), mask)]

    def train(given):
        module.zero_grad()
        (loss := -module(given[0].requires_grad_(), *given[1:])).backward()
        return loss.item()

    torch.set_grad_enabled(trains)
    return train if trains else lambda given: module.decode(given[0], given[2]), batches()


def lambda_layer(contender, batch, channels, side, r, u, between_ops=False):
    """A step gives the output, and the gradients of the input and all parameters for a given gradient of that."""
    x, upstream = np.random.default_rng(0).standard_normal((2, batch, channels, side, side), "float32")
    options = {"dim_k": 16, "n": None if r else side * side, "r": r, "dim_u": u}
    if contender == "fluid":
        from graphcore import fluid

        images, seed = (fluid.data(name, [None, channels, side, side]) for name in ("x", "upstream"))
        images.stop_gradient = False
        around = fluid.layers.relu if between_ops else lambda x: x
        y = around(fluid.layers.lambda_layer(around(images), channels, **options))
        weights = [each for each in fluid.default_main_program().all_parameters() if each.trainable]
        fetches, exe = [y, *fluid.gradients(y, [images, *weights], seed)], fluid.Executor()
        exe.run(fluid.default_startup_program())
        return lambda feed: exe.run(feed=feed, fetch_list=fetches), itertools.repeat({"x": x, "upstream": upstream})
    import torch

    if contender == "graphcore.torch":
        from graphcore.torch import LambdaLayer
    else:
        from on_torch import holocron_lambda_layer

        LambdaLayer = holocron_lambda_layer()
    layer, seed = LambdaLayer(channels, channels, **options), torch.from_numpy(upstream)
    images = torch.from_numpy(x).requires_grad_()
    net = torch.nn.Sequential(torch.nn.ReLU(), layer, torch.nn.ReLU()) if between_ops else layer
    return lambda x: torch.autograd.grad(net(x), [x, *layer.parameters()], seed), itertools.repeat(images)


KINDS = {
    "crf_train": functools.partial(crf, trains=True),
    "crf_decode": functools.partial(crf, trains=False),
    "lambda_train": lambda_layer,
}


def measure(kind, contender, sizes, seconds):
    step, batches = KINDS[kind](contender, **sizes)
    first = step(next(batches))
    times, stop = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < stop:
        given = next(batches)
        begin = time.perf_counter()
        step(given)
        times.append(time.perf_counter() - begin)
    print(json.dumps({"step": statistics.median(times), "answer": first if kind.startswith("crf") else None}))


def launch(kind, contender, sizes, seconds):
    python = PEER if contender in ("pytorch-crf", "holocron") else sys.executable
    command = [python, __file__, "--job", json.dumps([kind, contender, sizes, seconds])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def jobs():
    for kind, (name, (sizes, target)) in itertools.product(("crf_train", "crf_decode"), CRF_SIZES.items()):
        yield f"{kind}_{name}", kind, sizes, ["pytorch-crf"], target
    for name, sizes in LAMBDA_SIZES.items():
        yield f"lambda_train_{name}", "lambda_train", sizes, ["fluid", "holocron"], 0.9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only jobs whose name holds this text")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return measure(*json.loads(args.job))

    missed = []
    for name, kind, sizes, rivals, target in (job for job in jobs() if args.k in job[0]):
        contenders = ["graphcore.torch", *rivals]
        turns = [[launch(kind, each, sizes, args.seconds) for each in contenders] for _ in range(args.turns)]
        ours, *theirs = (statistics.median(run["step"] for run in runs) for runs in zip(*turns))
        answer, expected = (run["answer"] for run in turns[0][:2])
        if not (np.isclose(answer, expected, 1e-4) if kind == "crf_train" else answer == expected):
            sys.exit(f"{name}: the results differ")
        cells = [f"{rival} {1e3 * step:.3f} ms ({step / ours:.2f}x)" for rival, step in zip(rivals, theirs)]
        print(f"{name:<20}{1e3 * ours:8.3f} ms   " + "   ".join(cells), flush=True)
        if target and theirs[0] / ours < target:
            missed.append(name)
    print("below target: " + ", ".join(missed) if missed else "every job is at its target")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
