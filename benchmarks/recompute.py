"""The memory and time of a training step of a Transformer's encoder, with and without RecomputeOptimizer."""

import statistics
import time
import tracemalloc

import numpy as np

import graphcore.fluid as fluid
from graphcore.fluid import layers

DEPTH, BATCH, LENGTH, WIDTH = 12, 16, 128, 128


def encoder_layer(x):
    queries, keys, values = (layers.fc(x, WIDTH, 2) for _ in range(3))
    attended = fluid.nets.scaled_dot_product_attention(queries, keys, values, num_heads=4, dropout_rate=0.1)
    x = layers.layer_norm(x + attended, begin_norm_axis=2)
    widened = layers.dropout(layers.fc(x, 4 * WIDTH, 2, act="gelu"), 0.1)
    return layers.layer_norm(x + layers.fc(widened, WIDTH, 2), begin_norm_axis=2)


def measure(recompute):
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
        outputs = [fluid.data("x", [None, LENGTH, WIDTH])]
        for _ in range(DEPTH):
            outputs.append(encoder_layer(outputs[-1]))
        optimizer = fluid.optimizer.Adam(1e-4)
        if recompute:
            optimizer = fluid.optimizer.RecomputeOptimizer(optimizer)
            optimizer._set_checkpoints(outputs[1:])
        optimizer.minimize(layers.mean(layers.tanh(outputs[-1])))
        exe, feed = fluid.Executor(), {"x": np.random.default_rng(0).random((BATCH, LENGTH, WIDTH), "float32")}
        exe.run(fluid.default_startup_program())
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            exe.run(feed=feed)
            seconds.append(time.perf_counter() - start)
        exe.close()  # so that the next step allocates all that it needs
        tracemalloc.start()
        exe.run(feed=feed)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / 2**20, statistics.median(seconds) * 1000


if __name__ == "__main__":
    for recompute in (False, True):
        print("{:10} {:6.0f} MB {:6.0f} ms".format("recompute" if recompute else "plain", *measure(recompute)))
