#!/usr/bin/env python3
"""Seconds from launching Python to each job's first result, with an empty kernel cache and with a full one.

Run it with the Python that has graphcore, after peers.sh. With a wheel from `make wheel` installed, the first column
is what that wheel gives.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time

from run import ENGINES
from workloads import WORKLOADS

FIRST_STEP = """
import importlib, json, os, sys
module, kind, size = json.loads(sys.argv[1])
step, batches = getattr(importlib.import_module(module), kind)(**size)
step(next(iter(batches)))
os._exit(0)
"""


def seconds(engine, kind, size, cache):
    python, module, extra = ENGINES[engine]
    command = [python, "-c", FIRST_STEP, json.dumps([module, kind, size])]
    environment, begin = {**os.environ, **extra, "GRAPHCORE_CACHE": cache}, time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    failed = subprocess.call(command, cwd=os.path.dirname(os.path.abspath(__file__)), env=environment, **quiet)
    return "-" if failed else "%.2f" % (time.perf_counter() - begin)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", action="append", help="only jobs whose name holds this text (repeatable)")
    parser.add_argument("--peers", nargs="*", default=["torch", "paddle"], choices=list(ENGINES))
    args = parser.parse_args()
    print("%-22s" % "" + "".join("%10s" % title for title in ["empty", "full", *args.peers]))
    for name, (kind, size, _) in WORKLOADS.items():
        if not args.k or any(text in name for text in args.k):
            with tempfile.TemporaryDirectory() as cache:
                cells = [seconds(engine, kind, size, cache) for engine in ["graphcore", "graphcore", *args.peers]]
            print("%-22s" % name + "".join("%10s" % cell for cell in cells), flush=True)


if __name__ == "__main__":
    main()
