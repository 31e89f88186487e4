"""Starting ranks on this machine."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


def mpiexec(ranks, *arguments):
    """Run Python on each rank. The launcher ends a job that hangs, which then fails the test."""
    if not importlib.util.find_spec("mpi4py"):
        pytest.skip("mpi4py is not installed")
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")} | {
        "MPIEXEC_TIMEOUT": "200",
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(TESTS), str(TESTS / "ops" / "cuda"), os.environ.get("PYTHONPATH", "")]),
    }
    command = ["mpiexec", "-n", str(ranks), sys.executable, *map(str, arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=variables)
    assert "timed out" not in (done.stdout + done.stderr).lower()
    return done
