"""How fast the examples train on one rank and on several, each with one thread.

Every job runs an example's own command for a few epochs. Its time is that of the median epoch after the first, which
includes making the batches and any scoring between epochs.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def as_rank(script: str, *arguments: str) -> None:
    """Both examples call `all_gather` once an epoch with their loss, and that is where the clock is read."""
    from graphcore.fluid import distributed

    times, gather = [], distributed.all_gather

    def timed(item: Any) -> list[Any]:
        items = gather(item)
        if not isinstance(item, int):  # a count of right answers
            times.append(time.perf_counter())
        return items

    distributed.all_gather = timed
    sys.path.insert(0, str(EXAMPLES))
    sys.argv = [script, *arguments]
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    if len(times) < 2:
        sys.exit("the first epoch is not timed, so give --epochs 2 or more")
    if distributed.rank() == 0:
        print(json.dumps(statistics.median(b - a for a, b in zip(times, times[1:]))))


def seconds_per_epoch(ranks: int, command: list[str]) -> float:
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    launch = ["mpiexec", "-n", str(ranks), "-bind-to", "core", sys.executable, __file__, "--as-rank", *command]
    done = subprocess.run(launch, capture_output=True, text=True, env=environment | {"GRAPHCORE_NUM_THREADS": "1"})
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="how often to run each job; the median counts")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: classify_images.py --epochs 6")
    args = parser.parse_args()
    if args.as_rank:
        return as_rank(*args.command)
    rounds = [[seconds_per_epoch(ranks, args.command) for ranks in (1, args.ranks)] for _ in range(args.rounds)]
    one, several = map(statistics.median, zip(*rounds))
    print(
        f"an epoch takes {one:.3f} s on 1 rank and {several:.3f} s on {args.ranks}: {one / several:.2f} times as fast"
    )
    print("each round:", ", ".join(f"{one / several:.2f}" for one, several in rounds))


if __name__ == "__main__":
    main()
