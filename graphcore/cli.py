"""The `graphcore` command."""

import argparse
import contextlib
import os
import runpy
import sys
from pathlib import Path

from graphcore import __version__, alias_paddle
from graphcore.errors import ProgramError, without_site


def main() -> None:
    parser = argparse.ArgumentParser(prog="graphcore", description="Run Fluid programs without PaddlePaddle.")
    parser.add_argument("--version", action="version", version=f"graphcore {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run a script, with `import paddle` giving this library")
    run.add_argument("script")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    inspect = commands.add_parser("inspect", help="describe a saved model, and say whether it loads")
    inspect.add_argument("path", type=Path, metavar="MODEL_DIR", help="a model's folder, or its program's file")
    inspect.add_argument("--model", metavar="FILE", help="the program's file in the folder, if it is not __model__")
    inspect.add_argument("--params", metavar="FILE", help="the file in the folder that holds all the parameters")
    options = parser.parse_args()
    if options.command == "inspect":
        sys.exit(_inspect(options.path, options.model, options.params))
    if not os.path.isfile(options.script):
        run.error(f"there is no file {options.script!r}")
    alias_paddle()
    # The script sees what it would under `python script.py`. The slice keeps a `--` that argparse drops.
    sys.argv = sys.argv[sys.argv.index(options.script, 2) :]
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(options.script))]
    runpy.run_path(options.script, run_name="__main__")


def _inspect(path: Path, model_file: str | None, params_file: str | None) -> int | str:
    """The exit status, or the message to exit with."""
    from graphcore.summary import summarize  # which loads the whole library

    try:
        report, loads = summarize(path, model_file, params_file)
    except ProgramError as error:
        return f"graphcore inspect: {without_site(error)}"
    except OSError as error:
        return f"graphcore inspect: {error}"
    with contextlib.suppress(BrokenPipeError):  # as under `| head`
        print(report, flush=True)
    return 0 if loads else 1
