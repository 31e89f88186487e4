"""A quick check that the library works on this machine."""

import numpy as np

from graphcore.fluid import layers
from graphcore.fluid.executor import Executor
from graphcore.fluid.framework import cpu_places, cuda_places, is_compiled_with_cuda
from graphcore.fluid.optimizer.descent import SGD
from graphcore.program import names
from graphcore.program.program import Program, program_guard
from graphcore_runtime.state.scope import Scope

__all__ = ["run_check"]


def run_check() -> None:
    """Train a tiny model for two steps on the CPU, and on the first GPU if there is one."""
    main, startup = Program(), Program()
    with program_guard(main, startup), names.guard():
        loss = layers.mean(layers.square(layers.fc(layers.data("x", [2]), 3) - 5))
        SGD(0.1).minimize(loss)
    for place in [*cpu_places(1), *(cuda_places(0) if is_compiled_with_cuda() else [])]:
        exe, scope, feed = Executor(place), Scope(), {"x": np.ones((4, 2), "float32")}
        exe.run(startup, scope=scope)
        before, after = (exe.run(main, feed, [loss], scope=scope)[0] for _ in range(2))
        if not after < before:
            raise RuntimeError(f"on {place}, a training step took the loss from {before} to {after}")
        print(f"graphcore works on {place}.")
