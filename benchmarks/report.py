#!/usr/bin/env python3
"""Print the table of docs/performance.md, and draw its chart, from the figures of `run.py --json`."""

import argparse
import json
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from workloads import multiply_adds


def peak():
    """Multiply-adds a second of a large float32 product, on all cores."""
    matrix, times = np.ones((3072, 3072), "float32"), []
    for _ in range(4):
        begin = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - begin)
    return len(matrix) ** 3 / min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    jobs, best, ratios = json.loads(args.figures.read_text()), peak(), []
    print("Peak: %.0f GFLOP/s\n" % (2e-9 * best))
    print("| Job | graphcore, ms | Fastest peer, ms | Ratio | Share of peak | MB | Least peer's MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, job in jobs.items():
        peers = {engine: figures for engine, figures in job["engines"].items() if figures}
        ours = peers.pop("graphcore")
        fastest = min(peers, key=lambda engine: peers[engine]["step"])
        ratios.append(peers[fastest]["step"] / ours["step"])
        cells = [f"`{name}`", f"{1e3 * ours['step']:.3g}", f"{fastest} {1e3 * peers[fastest]['step']:.3g}"]
        cells += [f"{ratios[-1]:.1f}"]
        cells += [f"{multiply_adds(job['kind'], job['size']) / ours['step'] / best:.0%}", f"{ours['megabytes']:.0f}"]
        print("| " + " | ".join([*cells, f"{min(each['megabytes'] for each in peers.values()):.0f}"]) + " |")

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    axes.barh(list(jobs), ratios)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xlabel="times the speed of the fastest peer", ylim=(len(jobs) - 0.4, -0.6))
    figure.savefig(args.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
