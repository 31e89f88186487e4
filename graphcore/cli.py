"""The `graphcore` command.

A subcommand is a function that declares its arguments and returns its action. An action imports what it needs, so that
`graphcore --help` loads nothing.
"""

import argparse
import contextlib
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphcore import __version__
from graphcore.errors import ProgramError, without_site
from graphcore.tagging.command import options as tag_options

if TYPE_CHECKING:
    from graphcore.fluid import Program, Scope

# Takes the parsed arguments, and returns the exit status or a message to exit with.
Action = Callable[[argparse.Namespace], int | str | None]


def _run(parser: argparse.ArgumentParser) -> Action:
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("script", help="a file, or after -m a module's name")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")

    def action(options: argparse.Namespace) -> None:
        from graphcore.porting.launch import run

        if not options.is_module and not os.path.isfile(options.script):
            parser.error(f"there is no file {options.script!r}")
        # The slice keeps a `--` that argparse drops.
        run(options.script, sys.argv[sys.argv.index(options.script, 2) + 1 :], options.is_module)

    return action


def _check(parser: argparse.ArgumentParser) -> Action:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="a project's folder, or a Python file")

    def action(options: argparse.Namespace) -> int:
        from graphcore.porting.check import check

        report, is_supported = check(options.paths)
        _show(report)
        return 0 if is_supported else 1

    return action


def _add_model(parser: argparse.ArgumentParser, nargs: Any = None) -> None:
    about = "a model's folder, its program's file, or the prefix of its .pdmodel"
    parser.add_argument("path", type=Path, nargs=nargs, metavar="MODEL_DIR", help=about)
    parser.add_argument("--model", metavar="FILE", help="the program's file in the folder, if it is not __model__")
    parser.add_argument("--params", metavar="FILE", help="the file in the folder that holds all the parameters")


def _load(options: argparse.Namespace) -> "tuple[Program, Scope]":
    from graphcore.fluid import Scope
    from graphcore.fluid.io.inference import load_model
    from graphcore.formats.model_files import find_model

    folder, program, parameters = find_model(options.path, options.model, options.params)
    return load_model((folder, program), (folder, parameters), scope := Scope()), scope


def _add_levels(parser: argparse.ArgumentParser) -> None:
    about = "an input that is fed with a LoD, though declared without; once for each level"
    parser.add_argument("--lod", action="append", default=[], metavar="INPUT", help=about)


def _compile(parser: argparse.ArgumentParser) -> Action:
    _add_model(parser, nargs="?")
    _add_levels(parser)

    def action(options: argparse.Namespace) -> None:
        from graphcore import precompile
        from graphcore.fluid import CPUPlace

        folder = CPUPlace().backend.writable_cache()
        if options.path:
            program, scope = _load(options)
            precompile.run_once(program, program.feed_names, program.fetch_names, scope, Counter(options.lod))
        else:
            precompile.run_common_networks()
        _show(f"The kernels are in {folder}")

    return action


def _inspect(parser: argparse.ArgumentParser) -> Action:
    _add_model(parser)

    def action(options: argparse.Namespace) -> int:
        from graphcore.formats.model_files import find_model
        from graphcore.summary import summarize

        report, loads = summarize(find_model(options.path, options.model, options.params))
        _show(report)
        return 0 if loads else 1

    return action


def _export(parser: argparse.ArgumentParser) -> Action:
    _add_model(parser)
    parser.add_argument("out", type=Path, metavar="OUT.onnx")
    _add_levels(parser)

    def action(options: argparse.Namespace) -> str | None:
        try:
            from graphcore.onnx import export
        except ModuleNotFoundError as error:
            return f"graphcore export: {error}"
        program, scope = _load(options)
        levels = Counter(options.lod)
        export(options.out, program.feed_names, program.fetch_names, program, scope=scope, lod_levels=levels)
        return None

    return action


COMMANDS: dict[str, tuple[Callable[[argparse.ArgumentParser], Action], str]] = {
    "run": (_run, "run a script, with `import paddle` giving this library"),
    "check": (_check, "list what a project uses that is not supported, without running it"),
    "inspect": (_inspect, "describe a saved model, and say whether it loads"),
    "compile": (_compile, "fill the kernel cache ahead of time, for a saved model or for common networks"),
    "tag": (tag_options.declare, "train a sequence tagger, score it, or tag text with it"),
    "export": (_export, "write a saved model as ONNX"),
}


def _show(report: str) -> None:
    with contextlib.suppress(BrokenPipeError):  # as under `| head`
        print(report, flush=True)


def main() -> None:
    about = "Run Fluid programs and Paddle's models without PaddlePaddle, and train sequence taggers."
    parser = argparse.ArgumentParser(prog="graphcore", description=about)
    parser.add_argument("--version", action="version", version=f"graphcore {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    actions = {name: declare(commands.add_parser(name, help=about)) for name, (declare, about) in COMMANDS.items()}
    options = parser.parse_args(sys.argv[1:] or ["--help"])
    try:
        sys.exit(actions[options.command](options))
    except (ProgramError, OSError) as error:
        if options.command == "run":  # the script's own error, which keeps its traceback
            raise
        sys.exit(f"graphcore {options.command}: {without_site(error) if isinstance(error, ProgramError) else error}")
