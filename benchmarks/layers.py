#!/usr/bin/env python3
"""Time each public layer and optimizer, DataFeeder, saving and loading beside Fluid's, on a small batch and a large.

Run it with the Python that has graphcore, after peers.sh. A layer's step is one `Executor.run` that fetches its
results and, given the gradient of the first, those of its inputs and parameters. A time is the median step, and
Fluid's is the better of one thread and all. The results must agree.
"""

import argparse
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import contrib_layers
import layer_cases as cases
import layer_programs as programs
import numpy as np
import one_stage
import regions
import sequences
import stepwise
from layer_inputs import Batch

FAMILIES = {
    **{name.lower(): cases.jobs(getattr(cases, name)) for name in ("ELEMENTWISE", "REDUCTIONS", "PRODUCTS", "LOSSES")},
    **{name.lower(): cases.jobs(getattr(cases, name)) for name in ("MOVES", "CREATION", "VISION")},
    **{name.lower(): getattr(programs, name) for name in ("PROGRAMS", "OPTIMIZERS", "DATA")},
    "regions": regions.JOBS,
    "one_stage": one_stage.JOBS,
    "sequences": sequences.JOBS,
    "stepwise": stepwise.JOBS,
    "contrib": contrib_layers.JOBS,
}
JOBS = {name: job for family in FAMILIES.values() for name, job in family.items()}

# How many results are compared, where names match: none if they are random, and none that Fluid gets wrong.
COMPARED = {
    r"rand|dropout$|sampl(ed|ing)|^nce$|^hsigmoid|Adam sparse": 0,
    r"dynamic_lstm|^scatter$|group_norm|spectral_norm": 1,
}
# Fluid differentiates these only if every result has a gradient.
SEVERAL_SLOPES = {"split", "unstack", "meshgrid", "lstm_unit"}


def prepare(fluid, name, count, forward):
    """A function that runs one step of the job."""
    batch = Batch(fluid, count)
    built = JOBS[name](fluid.layers, batch)
    if callable(built):
        return built
    fetches = list(built) if isinstance(built, (list, tuple)) else [built]
    sources = batch.sources + [each for each in batch.initialise() if each.trainable]
    if (batch.sources or name == "embedding") and not forward:
        targets = fetches[: None if name in SEVERAL_SLOPES else 1]
        slopes = [batch.like(*pair) for pair in zip(targets, batch.step(targets)())]
        fetches += [each for each in fluid.gradients(targets, sources, slopes) if each is not None]
    return batch.step(fetches)


def measure(jobs, seconds):
    """Print, for each job, its median step and the norm of each result."""
    fluid = importlib.import_module(os.environ["FLUID_MODULE"])
    for job in jobs:
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
            try:
                step = prepare(fluid, *job)
                norms = [float(np.square(np.array(result), dtype="float64").sum() ** 0.5) for result in step()]
            except Exception as error:
                print("RESULT", json.dumps([None, str(error).strip()[-300:]]), flush=True)
                continue
            times = []
            while len(times) < 3 or sum(times) < seconds:
                begin = time.perf_counter()
                step()
                times.append(time.perf_counter() - begin)
        print("RESULT", json.dumps([float(np.median(times)), norms]), flush=True)


def launch(engine, jobs, seconds):
    from run import ENGINES

    python, _, extra = ENGINES[engine]
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    command = [python, __file__, "--job", json.dumps([jobs, seconds])]
    done = subprocess.run(command, env={**env, **extra}, capture_output=True, text=True)
    found = [json.loads(line) for line in re.findall(r"^RESULT (.*)", done.stdout, re.MULTILINE)]
    if len(found) < len(jobs):
        sys.exit("%s failed on %s:\n%s" % (engine, jobs[len(found)], done.stderr[-2000:]))
    return found


def fluid_timings(jobs, seconds, path):
    """The better of Fluid's two, from the file where it has them."""
    known = json.loads(path.read_text()) if path and path.exists() else {}
    new = [job for job in jobs if str(job) not in known]
    if new:
        for job, *pair in zip(new, launch("paddle", new, seconds), launch("paddle-mt", new, seconds)):
            known[str(job)] = min(pair, key=lambda timing: timing[0] or 0)
    if path:
        path.write_text(json.dumps({job: timing for job, timing in known.items() if timing[0]}))
    return [known[str(job)] for job in jobs]


def without_a_job():
    from graphcore.fluid import layers

    text = "".join(map(inspect.getsource, (programs, sequences, stepwise)))
    used = {name.split()[0] for name in JOBS} | set(re.findall(r"(?<=layers\.)\w+|(?<=flow\.)\w+", text))
    return [name for name, _ in inspect.getmembers(layers, inspect.isfunction) if name[0] != "_" and name not in used]


def report(jobs, ours, theirs):
    rows, problems = [], []
    for (name, count, _), (own, norms), (peer, expected) in zip(jobs, ours, theirs):
        if not (own and peer):
            problems.append("%s, %d: %s" % (name, count, "Fluid failed: " + expected if own else "failed: " + norms))
            continue
        rows.append((peer / own, name, count, own, peer))
        kept = next((number for pattern, number in COMPARED.items() if re.search(pattern, name)), None)
        if len(norms) != len(expected) or not np.allclose(norms[:kept], expected[:kept], rtol=1e-3):
            problems.append("%s, %d: results differ, %s and %s" % (name, count, norms, expected))
    print("%-36s%6s%11s%11s%8s" % ("microseconds a step", "batch", "graphcore", "Fluid", "ratio"))
    for ratio, name, count, own, peer in sorted(rows):
        print("%-36s%6d%11.0f%11.0f%8.2f" % (name, count, 1e6 * own, 1e6 * peer, ratio))
    ratios = np.array([row[0] for row in rows])
    mean, slower = np.exp(np.log(ratios).mean()), (ratios < 1).sum()
    print("%d timings, geometric mean %.2f, %d slower than Fluid" % (len(rows), mean, slower))
    print("Layers without a job:", ", ".join(without_a_job()))
    print("\n".join(problems) or "Every result agrees with Fluid's.")
    return int(bool(problems or slower))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", action="append", metavar="NAME", help="only jobs whose name holds this (repeatable)")
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=FAMILIES, help="only these tables of jobs")
    parser.add_argument("--batches", type=int, nargs="+", help="default: 4 and 512, or 4 and 64 for stepwise jobs")
    parser.add_argument("--forward", action="store_true", help="leave out the gradients")
    parser.add_argument("--seconds", type=float, default=0.02, help="for each timing (default: %(default)s)")
    parser.add_argument("--cache", type=Path, metavar="FILE", help="keep Fluid's timings here, and reuse them")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return measure(*json.loads(args.job))

    jobs = [
        (name, count, args.forward)
        for family in args.family
        for name in FAMILIES[family]
        if not args.k or any(text in name for text in args.k)
        for count in args.batches or (4, 64 if family == "stepwise" else 512)
    ]
    if not jobs:
        parser.error("no job matches; they are " + ", ".join(JOBS))
    return report(jobs, launch("graphcore", jobs, args.seconds), fluid_timings(jobs, args.seconds, args.cache))


if __name__ == "__main__":
    sys.exit(main())
