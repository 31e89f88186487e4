#!/usr/bin/env python3
"""Time graphcore beside its peers on the same jobs, each in its own process.

Run it with the Python that has graphcore, after peers.sh. The last column is the fastest
peer's time over graphcore's. A step's time is the median pass over eight batches, divided by eight. No sequence job
sees a batch twice.
"""

import argparse
import importlib
import itertools
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
PEERS = os.environ.get("PEERS", os.path.expanduser("~/.cache/graphcore-peers"))
ENGINES = {
    "graphcore": (sys.executable, "on_fluid", {"FLUID_MODULE": "graphcore.fluid"}),
    "paddle": (PEERS + "/fluid/bin/python", "on_fluid", {"FLUID_MODULE": "paddle.fluid", "OMP_NUM_THREADS": "1"}),
    "paddle-mt": (
        PEERS + "/fluid/bin/python",
        "on_fluid",
        {"FLUID_MODULE": "paddle.fluid", "OMP_NUM_THREADS": str(os.cpu_count())},
    ),
    "torch": (PEERS + "/modern/bin/python", "on_torch", {}),
    "torch-compile": (PEERS + "/modern/bin/python", "on_torch", {"TORCH_COMPILE": "1"}),
    "jax": (PEERS + "/modern/bin/python", "on_jax", {}),
}
# On a GPU all three come from the running Python, and inputs start on the device.
GPU_ENGINES = {
    "graphcore": (sys.executable, "on_fluid", {"FLUID_MODULE": "graphcore.fluid", "DEVICE": "cuda"}),
    "torch": (sys.executable, "on_plain_torch", {"DEVICE": "cuda"}),
    "jax": (sys.executable, "on_jax", {"JAX_PLATFORMS": "cuda"}),
}
GPU_TARGETS = {"crf": 2.0, "lambda": 2.0, "tagger": 1.0}  # the other jobs are only reported
COMPILED_BY_TORCH = ("mlp_train", "conv_train", "lambda_train")


def measure(module, kind, size, seconds):
    import numpy as np
    from workloads import BATCHES

    begin = time.perf_counter()
    step, batches = getattr(importlib.import_module(module), kind)(**size)
    batches = itertools.cycle(batches) if isinstance(batches, list) else batches
    value = float(np.sum(np.asarray(step(next(batches)))))
    first = time.perf_counter() - begin
    passes, stop = [], time.perf_counter() + seconds
    while len(passes) < 3 or time.perf_counter() < stop:
        ready = list(itertools.islice(batches, BATCHES))
        begin = time.perf_counter()
        for batch in ready:
            step(batch)
        passes.append((time.perf_counter() - begin) / BATCHES)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"step": float(np.median(passes)), "first": first, "value": value, "megabytes": megabytes}))


def launch(table, engine, kind, size, seconds):
    python, module, extra = table[engine]
    if (engine == "torch-compile" and kind not in COMPILED_BY_TORCH) or (
        engine.startswith("paddle") and kind == "lambda_train"
    ):
        return None
    # These two pin OpenBLAS to an older instruction set than a user's machine would pick.
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    job = json.dumps([module, kind, size, seconds])
    done = subprocess.run([python, __file__, "--job", job], env={**env, **extra}, capture_output=True, text=True)
    if done.returncode:
        print("  %s failed: %s" % (engine, (done.stderr.strip().splitlines() or ["no message"])[-1][:150]))
        return None
    return json.loads(done.stdout.splitlines()[-1])


def main():
    from workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", action="append", help="only jobs whose name holds this text (repeatable)")
    parser.add_argument("--engines", help="some of: " + ",".join(ENGINES))
    parser.add_argument("--gpu", action="store_true", help="time the jobs on the first GPU")
    parser.add_argument("--workloads", help="a JSON file of {name: [job, sizes, target]} to time instead")
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--json", help="a file for all the figures, which report.py reads")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return measure(*json.loads(args.job))

    figures = {}
    table, missed = GPU_ENGINES if args.gpu else ENGINES, []
    engines = args.engines.split(",") if args.engines else list(table)
    print("%-22s" % "ms a step (s to first, MB)" + "".join("%24s" % e for e in engines))
    for name, (kind, size, target) in (
        json.loads(Path(args.workloads).read_text()) if args.workloads else WORKLOADS
    ).items():
        if args.k and not any(text in name for text in args.k):
            continue
        target = GPU_TARGETS.get(kind.split("_")[0], 0.0) if args.gpu else target
        results = {engine: launch(table, engine, kind, size, args.seconds) for engine in engines}
        figures[name] = {"kind": kind, "size": size, "target": target, "engines": dict(results)}
        cells = [
            "%.3f (%.1f, %d)" % (1e3 * r["step"], r["first"], r["megabytes"]) if r else "-" for r in results.values()
        ]
        ours, peers = results.pop("graphcore", None), [r for r in results.values() if r]
        if kind.startswith("crf"):  # same inputs and weights, so the results must agree
            values = [r["value"] for r in [*peers, ours] if r]
            if values and not max(values) - min(values) <= 1e-3 * abs(max(values)):
                print("  results differ: %s" % values)
                ours = None
        row = "%-26s" % name + "".join("%24s" % c for c in cells)
        if ours and engines == ["graphcore"]:
            print(row, flush=True)
            continue
        ratio = min(r["step"] for r in peers) / ours["step"] if ours and peers else 0.0
        print(row + "%8.2fx (target %g)" % (ratio, target), flush=True)
        if not ratio or ratio < target:
            missed.append("%s %.2fx" % (name, ratio))
    if args.json:
        Path(args.json).write_text(json.dumps(figures))
    if missed or engines != ["graphcore"]:
        print("below target: " + ", ".join(missed) if missed else "every job is at its target")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
