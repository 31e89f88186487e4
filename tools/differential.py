#!/usr/bin/env python3
"""Train seeded random programs here and in real Fluid, and compare all that they give.

    python tools/differential.py PYTHON_WITH_FLUID [--count 2000]

Each program takes three steps on different batches. Compared are its declared shape, each step's result, LoD and
gradients, and all its state at the end. benchmarks/peers.sh installs Fluid.
"""

import argparse
import collections
import importlib
import json
import subprocess
import sys

import numpy as np
from random_programs import Builder

# Of a tensor's largest element, and of one. Three steps of float32 training stay well within these.
RELATIVE, ABSOLUTE = 2e-3, 2e-5


def optimizer(b):
    module, fluid = b.fluid.optimizer, b.fluid
    options = {
        "regularization": b.pick(None, fluid.regularizer.L2Decay(0.1)),
        "grad_clip": b.pick(None, fluid.clip.GradientClipByGlobalNorm(0.5), fluid.clip.GradientClipByValue(0.2)),
    }
    # A large epsilon, or a gradient that is only rounding error would take a full step.
    return b.pick(
        lambda: module.SGD(0.05, **options),
        lambda: module.Momentum(0.05, 0.9, use_nesterov=b.flip(), **options),
        lambda: module.Adam(0.02, epsilon=1e-2, **options),
        lambda: module.Adagrad(0.02, 1e-1, **options),
        lambda: module.RMSProp(0.01, epsilon=1e-2, centered=b.flip(), **options),
    )()


def train(b):
    fluid, layers = b.fluid, b.layers
    out = b.build()
    loss = layers.mean(layers.sin(out * b.weights(1) + 0.3))
    optimizer(b).minimize(loss)
    block, place = fluid.default_main_program().global_block(), fluid.CPUPlace()
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    tensors = {
        x.name: fluid.global_scope().find_var(x.name).get_tensor() for x in block.all_parameters() if x.trainable
    }
    for name in sorted(tensors):
        tensors[name].set(b.rng.uniform(-0.7, 0.7, block.var(name).shape).astype("float32"), place)
    found = {"declared shape": list(out.shape)}
    for step in range(3):
        names = [out.name, *[name + "@GRAD" for name in ["in0", *sorted(tensors)] if block.has_var(name + "@GRAD")]]
        results = exe.run(feed=b.feed(), fetch_list=names, return_numpy=False)
        found["LoD %d" % step] = results[0].lod()
        found.update(("%s %d" % (n, step), np.array(x).tolist()) for n, x in zip(["out", *names[1:]], results))
    for x in block.all_parameters():
        found[x.name] = np.array(fluid.global_scope().find_var(x.name).get_tensor()).tolist()
    return found


def serve(module, first, last):
    fluid = importlib.import_module(module)
    for seed in range(first, last):
        b = Builder(fluid, seed)
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
            try:
                with fluid.unique_name.guard():
                    found = train(b)
            except Exception as error:
                found = " ".join(str(error).split())[-250:]
        print("RESULT", json.dumps([b.story, found]), flush=True)


def outcomes(python, module, first, last):
    """A dict of results or an error message for each seed. Fluid sometimes takes its process down."""
    found = []
    while first + len(found) < last:
        command = [python, __file__, module, "--serve", "--first", str(first + len(found)), "--count"]
        done = subprocess.run([*command, str(last - first - len(found))], capture_output=True, text=True)
        found += [json.loads(line[7:]) for line in done.stdout.splitlines() if line.startswith("RESULT ")]
        if first + len(found) < last:
            found.append([[], "the process died with status %d" % done.returncode])
    return found


def difference(ours, theirs):
    if ours.keys() != theirs.keys():
        return "only one has " + ", ".join(ours.keys() ^ theirs.keys())
    for name in ours:
        a, b = np.array(ours[name]), np.array(theirs[name])
        if a.shape != b.shape or (a.dtype.kind == "i" and (a != b).any()):
            return "%s: %s and %s" % (name, *[x.tolist() if x.dtype.kind == "i" else x.shape for x in (a, b)])
        if a.size and not np.abs(a - b).max() <= RELATIVE * np.abs(b).max() + ABSOLUTE:
            return "%s: off by %.2g of %.2g" % (name, np.abs(a - b).max(), np.abs(b).max())
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="one that has PaddlePaddle 1.8.5")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    span, tally = (args.first, args.first + args.count), collections.Counter()
    if args.serve:
        return serve(args.python, *span)
    pairs = zip(outcomes(sys.executable, "graphcore.fluid", *span), outcomes(args.python, "paddle.fluid", *span))
    for seed, ((story, ours), (_, theirs)) in enumerate(pairs, args.first):
        if isinstance(ours, str):
            verdict, detail = "failed here", ours
        elif isinstance(theirs, str):
            verdict, detail = "failed in Fluid only", theirs
        else:
            detail = difference(ours, theirs)
            verdict = "differ" if detail else "agree"
        tally[verdict] += 1
        if detail:
            print("%d %s (%s): %s" % (seed, verdict, " ".join(story), detail))
    print(", ".join("%d %s" % (count, verdict) for verdict, count in tally.most_common()))
    return int(bool(tally["differ"] + tally["failed here"]))


if __name__ == "__main__":
    sys.exit(main())
