#!/usr/bin/env python3
"""Build a wheel in dist/ that carries the common float32 kernels, compiled for AVX2 and AVX-512 on this system.

It installs anywhere. On other processors and systems the kernels' names do not match, and they are compiled as usual.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from graphcore.precompile import run_common_networks
from graphcore_ops.cpu.native import cache, machine_code, target
from graphcore_ops.cpu.tables import driver

ROOT = Path(__file__).resolve().parents[1]


def compile_all(kernels):
    machine_code.object_files([driver.CODE, *kernels])


def main():
    run_common_networks()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source")
        shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"))
        for level in target.LEVELS:
            # A process reads its target once, so each level needs a new one. It runs none of the code.
            os.environ[target.VARIABLE] = level
            os.environ["GRAPHCORE_CACHE"] = str(source / "ops" / "graphcore_ops" / cache.SHIPPED)
            with multiprocessing.get_context("spawn").Pool(1) as process:
                process.apply(compile_all, [list(machine_code.kernels)])
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", ROOT / "dist", source], check=True
        )
    print(f"{len(machine_code.kernels)} kernels for each of {', '.join(target.LEVELS)}, in {ROOT / 'dist'}")


if __name__ == "__main__":
    main()
