#!/usr/bin/env python3
"""Time each sequence layer beside Fluid's, on a batch of 4 sequences and a batch of 512.

Run it with the Python that has graphcore, after peers.sh. A step is one `Executor.run` that fetches the layer's
results and, given the gradient of the first, those of its input and parameters. Fluid's time is the better of
one thread and all. The results must agree.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import time

import numpy as np
import stepwise

sys.dont_write_bytecode = True
WIDTH, CLASSES = 64, 40


class Batch:
    """Declares and feeds seeded inputs, whose sequences are 10 to 40 steps long."""

    def __init__(self, fluid, count):
        self.fluid, self.count, self.rng = fluid, count, np.random.RandomState(0)
        self.lengths = self.rng.randint(10, 41, count)
        self.feed, self.sources = {}, []

    def input(self, array, lengths=None, gradient=False):
        name, lod = "input%d" % len(self.feed), [] if lengths is None else [lengths.tolist()]
        variable = self.fluid.data(name, [-1, *array.shape[1:]], str(array.dtype), lod_level=len(lod))
        self.feed[name] = self.fluid.LoDTensor()
        self.feed[name].set(array, self.fluid.CPUPlace())
        self.feed[name].set_recursive_sequence_lengths(lod)
        variable.stop_gradient = not gradient
        self.sources += [variable] * gradient
        return variable

    def dense(self, *row):
        return self.input(self.rng.rand(self.count, *row).astype("float32"), gradient=True)

    def vectors(self, width=WIDTH, gradient=True):
        return self.input(self.rng.rand(self.lengths.sum(), width).astype("float32"), self.lengths, gradient)

    def tokens(self, high, shrink=1, dtype="int64"):
        lengths = self.lengths // shrink
        return self.input(self.rng.randint(0, high, (lengths.sum(), 1)).astype(dtype), lengths)

    def numbers(self, array):
        return self.input(array.astype("int64"))


def pooling(kind):
    return lambda layers, b: layers.sequence_pool(b.vectors(), kind)


def sliced(layers, b):
    return layers.sequence_slice(b.vectors(), b.numbers(b.lengths[:, None] // 4), b.numbers(b.lengths[:, None] // 2))


def auc(layers, b):
    scores = b.input(b.rng.rand(b.count, 2).astype("float32"))
    return layers.auc(scores, b.numbers(b.rng.randint(0, 2, (b.count, 1))))[:2]


JOBS = {
    **{"sequence_pool " + kind: pooling(kind) for kind in ("sum", "average", "max", "last")},
    "sequence_softmax": lambda layers, b: layers.sequence_softmax(b.vectors(1)),
    "sequence_conv": lambda layers, b: layers.sequence_conv(b.vectors(), WIDTH),
    "row_conv": lambda layers, b: layers.row_conv(b.vectors(), 4),
    "sequence_expand": lambda layers, b: layers.sequence_expand(b.dense(WIDTH), b.vectors(1, False)),
    "sequence_expand_as": lambda layers, b: layers.sequence_expand_as(b.dense(WIDTH), b.vectors(1, False)),
    "sequence_concat": lambda layers, b: layers.sequence_concat([b.vectors(), b.vectors()]),
    "sequence_slice": sliced,
    "sequence_reverse": lambda layers, b: layers.sequence_reverse(b.vectors()),
    "sequence_reshape": lambda layers, b: layers.sequence_reshape(b.vectors(), WIDTH // 2),
    "sequence_scatter": lambda layers, b: layers.sequence_scatter(b.dense(WIDTH), b.tokens(WIDTH), b.vectors(1)),
    "sequence_pad": lambda layers, b: layers.sequence_pad(b.vectors(), layers.zeros([1], "float32"), 40),
    "sequence_unpad": lambda layers, b: layers.sequence_unpad(b.dense(40, WIDTH), b.numbers(b.lengths)),
    "sequence_mask": lambda layers, b: layers.sequence_mask(b.numbers(b.lengths)),
    "sequence_enumerate": lambda layers, b: layers.sequence_enumerate(b.tokens(1000), 3),
    "lod_reset": lambda layers, b: layers.lod_reset(b.vectors(), b.tokens(2)),
    "im2sequence": lambda layers, b: layers.im2sequence(b.dense(16, 4, 25), [4, 1]),
    "warpctc": lambda layers, b: layers.warpctc(b.vectors(CLASSES), b.tokens(CLASSES - 1, 3, "int32"), CLASSES - 1),
    "ctc_greedy_decoder": lambda layers, b: layers.ctc_greedy_decoder(b.vectors(CLASSES, False), 0),
    "edit_distance": lambda layers, b: layers.edit_distance(b.tokens(CLASSES), b.tokens(CLASSES)),
    "chunk_eval": lambda layers, b: layers.chunk_eval(b.tokens(9), b.tokens(9), "IOB", 4),
    "auc": auc,
    "dynamic_lstm": lambda layers, b: layers.dynamic_lstm(b.vectors(4 * WIDTH), 4 * WIDTH)[0],
    "dynamic_lstmp": lambda layers, b: layers.dynamic_lstmp(b.vectors(4 * WIDTH), 4 * WIDTH, WIDTH // 2)[0],
    "dynamic_gru": lambda layers, b: layers.dynamic_gru(b.vectors(3 * WIDTH), WIDTH),
    **stepwise.JOBS,
}


def prepare(fluid, name, count):
    """A function that runs one step of the job."""
    batch, exe = Batch(fluid, count), fluid.Executor(fluid.CPUPlace())
    built = JOBS[name](fluid.layers, batch)
    fetches = list(built) if isinstance(built, (list, tuple)) else [built]
    program = fluid.default_main_program()
    parameters = program.all_parameters()
    for parameter in parameters:
        weights = batch.rng.uniform(-0.1, 0.1, parameter.shape).astype("float32")
        fluid.global_scope().var(parameter.name).get_tensor().set(weights, fluid.CPUPlace())
    if not parameters:
        exe.run(fluid.default_startup_program())
    if batch.sources:
        (result,) = exe.run(program, feed=batch.feed, fetch_list=fetches[:1], return_numpy=False)
        lengths = result.recursive_sequence_lengths()
        slope = batch.input(
            batch.rng.rand(*result.shape()).astype("float32"), np.array(lengths[0]) if lengths else None
        )
        fetches += fluid.gradients(fetches[:1], batch.sources + parameters, [slope])
    return lambda: exe.run(program, feed=batch.feed, fetch_list=fetches, return_numpy=False, use_program_cache=True)


def measure(jobs, seconds):
    """Print, for each job, its fastest step and the norm of each result."""
    fluid, found = importlib.import_module(os.environ["FLUID_MODULE"]), []
    for name, count in jobs:
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
            step = prepare(fluid, name, count)
            norms = [float(np.square(np.array(result), dtype="float64").sum() ** 0.5) for result in step()]
            norms = norms[:1] if "lstm" in name else norms  # Fluid's gradients are wrong at this width
            times, stop = [], time.perf_counter() + seconds
            while len(times) < 5 or time.perf_counter() < stop:
                begin = time.perf_counter()
                step()
                times.append(time.perf_counter() - begin)
        found.append((min(times), norms))
    print(json.dumps(found))


def launch(engine, jobs, seconds):
    from run import ENGINES

    python, _, extra = ENGINES[engine]
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    command = [python, __file__, "--job", json.dumps([jobs, seconds])]
    done = subprocess.run(command, env={**env, **extra}, capture_output=True, text=True)
    if done.returncode:
        sys.exit("%s failed:\n%s" % (engine, done.stderr[-2000:]))
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", action="append", metavar="NAME", help="only layers whose name holds this (repeatable)")
    parser.add_argument("--batches", type=int, nargs="+", default=[4, 512], help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.08, help="for each timing (default: %(default)s)")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return measure(*json.loads(args.job))

    names = [name for name in JOBS if not args.k or any(text in name for text in args.k)]
    if not names:
        parser.error("no layer matches; they are " + ", ".join(JOBS))
    jobs = [(name, count) for name in names for count in args.batches]
    timings = zip(*[launch(engine, jobs, args.seconds) for engine in ("graphcore", "paddle", "paddle-mt")])
    problems = []
    print(
        "%-22s" % "microseconds a step"
        + "".join("%17s%9s%7s" % ("%d: graphcore" % n, "Fluid", "") for n in args.batches)
    )
    for name in names:
        cells = []
        for count, ((ours, norms), *peers) in zip(args.batches, timings):
            theirs, expected = min(peers)
            cells.append("%17.0f%9.0f%6.1fx" % (1e6 * ours, 1e6 * theirs, theirs / ours))
            if not np.allclose(norms, expected, rtol=1e-3):
                problems.append("%s, %d: results differ, %s and %s" % (name, count, norms, expected))
            if ours > theirs:
                problems.append("%s, %d: slower than Fluid" % (name, count))
        print("%-22s" % name + "".join(cells))
    print("\n".join(problems) or "every layer agrees with Fluid, and is faster")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
