"""The models that Paddle 2.6 saved from single calls, with its results."""

import functools
import io
import lzma
from pathlib import Path

import numpy as np

from graphcore import fluid


@functools.cache
def recorded():
    """The inputs by name, and for each call its program, its weights and its results."""
    data = lzma.decompress((Path(__file__).parents[1] / "saved_by_paddle_2" / "calls.xz").read_bytes())
    stream, calls = io.BytesIO(data), {}
    inputs = dict(np.load(io.BytesIO(np.load(stream).tobytes())))
    while stream.tell() < len(data):
        call, count = np.load(stream).tolist()
        program, weights, *results = [np.load(stream) for _ in range(int(count))]
        calls[call] = program.tobytes(), weights.tobytes(), results
    return inputs, calls


def load(call, exe):
    """The program, its feed and its outputs."""
    inputs, calls = recorded()
    program, names, outputs = fluid.io.load_inference_model(None, exe, *calls[call][:2])
    return program, {name: inputs[name] for name in names}, outputs
