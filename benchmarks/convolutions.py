#!/usr/bin/env python3
"""Time lone depthwise convolutions and stems beside PyTorch's, forward and with their gradients, in both layouts.

Run it with a Python that has graphcore[torch]. The engines take turns. A figure is the median turn's median step.
"""

import argparse
import itertools
import statistics
import time

import numpy as np
import torch

from graphcore import fluid

# name: batch, channels, side, filters (none if depthwise), window, stride
LAYERS = {
    "depthwise 3x3, 112x112x32": (8, 32, 112, None, 3, 1),
    "depthwise 3x3 stride 2, 56x56x144": (8, 144, 56, None, 3, 2),
    "depthwise 3x3, 14x14x512": (8, 512, 14, None, 3, 1),
    "depthwise 5x5, 28x28x120": (8, 120, 28, None, 5, 1),
    "depthwise 7x7, 7x7x768": (8, 768, 7, None, 7, 1),
    "depthwise 3x3, one 56x56x128": (1, 128, 56, None, 3, 1),
    "stem 3x3 stride 2, 224x224": (8, 3, 224, 32, 3, 2),
    "stem 7x7 stride 2, 224x224": (8, 3, 224, 64, 7, 2),
    "stem 3x3, 32x32": (64, 3, 32, 16, 3, 1),
}
# What a step gives: the result, or one gradient from a given gradient of the result.
PARTS = "forward", "images", "filters"


def on_graphcore(x, w, g, stride, layout, part):
    order, scope, exe = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3), fluid.Scope(), fluid.Executor()
    feed = {"x": x.transpose(order).copy(), "g": g.transpose(order).copy()}
    with fluid.program_guard(program := fluid.Program(), startup := fluid.Program()):
        images, slopes = (fluid.data(name, [-1, *array.shape[1:]]) for name, array in feed.items())
        images.stop_gradient, side = False, w.shape[-1]
        options = {"groups": x.shape[1] // w.shape[1], "param_attr": "w", "bias_attr": False, "data_format": layout}
        y = fluid.layers.conv2d(images, len(w), side, stride, side // 2, **options)
        wanted = {"images": images, "filters": program.global_block().var("w")}.get(part)
        fetches = [y] if wanted is None else fluid.gradients(y, wanted, slopes)
    exe.run(startup, scope=scope)
    scope.find_var("w").get_tensor().set(w)
    back = np.argsort(order) if part != "filters" else (0, 1, 2, 3)
    return lambda: exe.run(program, feed, fetches, scope=scope)[0].transpose(back)


def on_torch(x, w, g, stride, layout, part):
    form = torch.channels_last if layout == "NHWC" else torch.contiguous_format
    x, w, g = (torch.from_numpy(each).contiguous(memory_format=form) for each in (x, w, g))
    sweep, groups = ([stride] * 2, [w.shape[-1] // 2] * 2, [1, 1]), x.shape[1] // w.shape[1]
    if part == "forward":
        return lambda: torch.conv2d(x, w, None, *sweep, groups).numpy()
    mask, backward = [part == "images", part == "filters", False], torch.ops.aten.convolution_backward
    return lambda: backward(g, x, w, None, *sweep, False, [0, 0], groups, mask)[mask.index(True)].numpy()


def turn(step, seconds):
    time.sleep(0.03)  # until the other engine's threads have stopped spinning
    times = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only layers whose name holds this text")
    parser.add_argument("--seconds", type=float, default=0.05, help="of each turn")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    columns = list(itertools.product(("NCHW", "NHWC"), PARTS))
    print(" " * 34 + "".join(f"{layout + ' ' + part:>17}" for layout, part in columns))
    for name, (batch, channels, side, filters, window, stride) in LAYERS.items():
        if args.k not in name:
            continue
        shapes = (batch, channels, side, side), (filters or channels, channels if filters else 1, window, window)
        shapes += ((batch, filters or channels, side // stride, side // stride),)
        arrays, cells = [rng.standard_normal(shape, "float32") for shape in shapes], []
        for column in columns:
            steps = [engine(*arrays, stride, *column) for engine in (on_graphcore, on_torch)]
            got, want = (step() for step in steps)
            np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())
            turns = [[turn(step, args.seconds) for step in steps] for _ in range(3)]
            ours, theirs = map(statistics.median, zip(*turns))
            cells.append(f"{1e3 * ours:8.2f} ms {theirs / ours:4.1f}x")
        print(f"{name:<34}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
