#!/usr/bin/env python3
"""How cost follows size: the CRF layers by tag count, the lambda layer by map size, and programs by depth.

`depth` also runs under the oracle's Python, with FLUID_MODULE=paddle.fluid.
"""

import argparse
import importlib
import os
import time

import numpy as np

fluid = importlib.import_module(os.environ.get("FLUID_MODULE", "graphcore.fluid"))
layers, place = fluid.layers, fluid.CPUPlace()
rng = np.random.RandomState(0)


def median_time(feed, fetches, seconds=0.15):
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    times = []
    while len(times) < 5 or sum(times[1:]) < seconds:
        begin = time.perf_counter()
        exe.run(feed=feed, fetch_list=fetches, return_numpy=False)
        times.append(time.perf_counter() - begin)
    return np.median(times)


def fresh():
    return fluid.program_guard(fluid.Program(), fluid.Program())


def crf():
    """Nanoseconds a token, for 64 sequences of 10 to 50 tokens. The constraints are IOB2's."""
    columns = ["train", "constrained", "partial", "marginals", "decode", "constrained", "2 best", "5 best", "20 best"]
    print("%5s" % "tags" + "".join("%13s" % column for column in columns))
    lengths = rng.randint(10, 51, 64).tolist()
    rows = sum(lengths)
    for tags in (2, 3, 5, 9, 16, 17, 33, 64, 65, 129, 250, 500):
        names = ["O"] + ["%s-%d" % ("BI"[k % 2], k // 2) for k in range(tags - 1)]
        allowed = layers.crf_allowed_transitions(names, "IOB2")
        arrays = {"x": 3 * rng.randn(rows, tags).astype("f"), "y": np.zeros((rows, 1), "int64")}
        arrays["c"] = (rng.rand(rows, tags) < 0.3) | (np.arange(tags) == 0)
        feed = {name: fluid.create_lod_tensor(array, [lengths], place) for name, array in arrays.items()}
        with fresh():
            x, y, c = (fluid.data(name, [-1, a.shape[1]], a.dtype, 1) for name, a in arrays.items())
            x.stop_gradient = False
            costs = [layers.linear_chain_crf(x, y, "w", allowed_transitions=each) for each in (None, allowed)]
            costs.append(layers.partial_label_crf(x, c, "w", allowed_transitions=allowed))
            jobs = [[cost, *fluid.gradients(cost, [x, "w"])] for cost in costs] + [[layers.crf_marginals(x, "w")]]
            jobs += [[layers.crf_decoding(x, "w", allowed_transitions=each)] for each in (None, allowed)]
            jobs += [list(layers.crf_nbest(x, "w", k)) for k in (2, 5, 20)]
            print(
                "%5d" % tags + "".join("%13.0f" % (1e9 * median_time(feed, job, 0.05) / rows) for job in jobs),
                flush=True,
            )


def maps():
    """Microseconds a pixel, forward and backward, for 4 images of 64 channels."""
    windows = (3, 7, 23)
    print("%5s" % "side" + "".join("%9s" % ("r=%d" % r) for r in windows))
    for side in (7, 8, 14, 17, 28, 33, 56, 75, 112):
        feed, cells = {"x": rng.randn(4, 64, side, side).astype("f")}, []
        for r in windows:
            with fresh():
                x = fluid.data("x", [-1, 64, side, side])
                x.stop_gradient = False
                pairs = fluid.backward.append_backward(layers.mean(layers.square(layers.lambda_layer(x, 64, 16, r=r))))
                cells.append(1e6 * median_time(feed, ["x@GRAD"] + [g for _, g in pairs]) / (4 * side * side))
        print("%5d" % side + "".join("%9.2f" % cell for cell in cells), flush=True)


def depth(sizes=(5000, 50000)):
    """Seconds for a chain of ops that alternates a product with a parameter, a scale and a tanh."""
    print("%7s%9s%15s%11s%8s" % ("ops", "build", "differentiate", "first run", "total"))
    for size in sizes:
        with fresh():
            marks = [time.perf_counter()]
            x = fluid.data("x", [-1, 8])
            weight = layers.create_parameter([8], "float32")
            for index in range(size):
                x = x * weight if index % 3 == 0 else layers.scale(x, 1.5, 0.1) if index % 3 == 1 else layers.tanh(x)
            loss = layers.mean(x)
            marks.append(time.perf_counter())
            fluid.optimizer.SGD(0.1).minimize(loss)
            marks.append(time.perf_counter())
            exe = fluid.Executor(place)
            exe.run(fluid.default_startup_program())
            exe.run(feed={"x": rng.randn(4, 8).astype("f")}, fetch_list=[loss])
            marks.append(time.perf_counter())
        print("%7d%9.2f%15.2f%11.2f%8.2f" % (size, *np.diff(marks), marks[-1] - marks[0]), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["crf", "maps", "depth"])
    parser.add_argument("--ops", type=int, nargs="+", default=[5000, 50000], help="the depths")
    args = parser.parse_args()
    table = {"crf": crf, "maps": maps, "depth": depth}[args.table]
    print(table.__doc__)
    table(*[args.ops] * (table is depth))
