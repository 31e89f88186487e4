"""The `graphcore` command."""

import argparse
import os
import runpy
import sys

from graphcore import __version__, alias_paddle


def main() -> None:
    parser = argparse.ArgumentParser(prog="graphcore", description="Run Fluid programs without PaddlePaddle.")
    parser.add_argument("--version", action="version", version=f"graphcore {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run a script, with `import paddle` giving this library")
    run.add_argument("script")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    options = parser.parse_args()
    if not os.path.isfile(options.script):
        run.error(f"there is no file {options.script!r}")
    alias_paddle()
    # The script sees what it would under `python script.py`. The slice keeps a `--` that argparse drops.
    sys.argv = sys.argv[sys.argv.index(options.script, 2) :]
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(options.script))]
    runpy.run_path(options.script, run_name="__main__")
