"""Running a script in a process of its own, for what changes the whole process: signals, limits, the environment."""

import os
import subprocess
import sys
import textwrap

_PREAMBLE = """
import gc, os, resource, signal, sys, threading, time
import numpy as np
import graphcore.fluid as fluid
from graphcore.fluid import layers

exe = fluid.Executor(fluid.CPUPlace())

def megabytes(column=1):
    with open("/proc/self/statm") as file:
        return int(file.read().split()[column]) * resource.getpagesize() >> 20

def network(width, inputs=None):
    hidden = fluid.data("x", [None, inputs or width])
    for _ in range(2):
        hidden = layers.fc(hidden, width, act="tanh")
    loss = layers.mean(layers.square(hidden))
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(0.01).minimize(loss)
    exe.run(fluid.default_startup_program())
    return loss, test

def ones(*shape):
    return {"x": np.ones(shape, "float32")}
"""


def run_script(folder, script, before="", **settings):
    """It must succeed. A setting of None is taken out of its environment."""
    environment = {name: str(text) for name, text in (os.environ | settings).items() if text is not None}
    command = [sys.executable, "-c", textwrap.dedent(before) + _PREAMBLE + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-1500:]
    return done
