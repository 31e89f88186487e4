"""Finds a saved model's files from any path that people know it by: its folder, one of its files, or their prefix."""

from pathlib import Path
from typing import NamedTuple

from graphcore.dtypes import VarType
from graphcore.errors import fail, shorten
from graphcore.formats.folders import Folder, PathLike, reading
from graphcore.formats.paddle.program_reader import read_message

_FLUID_PROGRAM, _PROGRAM, _PARAMETERS = "__model__", ".pdmodel", ".pdiparams"
_PADDLE_3 = ".json"  # such a program is found only so that its reader can say what to do
_USUAL_PARAMETERS = ["__params__", "params"]
_ARCHIVES = (".tar", ".gz", ".tgz", ".zip")


class ModelFiles(NamedTuple):
    folder: Path
    program: str
    parameters: str | None  # None if each has a file of its own


def find_model(path: PathLike, program: str | None = None, parameters: str | None = None) -> ModelFiles:
    """`program` and `parameters` are the names of files in the model's folder, where the user has given them."""
    if not (path := Path(path)).is_dir():
        if path.suffix in _ARCHIVES and path.is_file():
            raise fail(f"{str(path)!r} is an archive: unpack it, and give the model's folder")
        if path.is_file() and path.suffix != _PARAMETERS:
            path, program = path.parent, path.name
        else:
            stem = path.name.removesuffix(_PARAMETERS)
            if found := [name for name in (stem + _PROGRAM, stem + _PADDLE_3) if (path.parent / name).is_file()]:
                path, program = path.parent, found[0]
    with reading(path) as folder:
        program = program or _only_program(folder)
        return ModelFiles(path, program, parameters or _combined_parameters(folder, program))


def _programs(folder: Folder) -> list[str]:
    if folder.has(_FLUID_PROGRAM):
        return [_FLUID_PROGRAM]
    names = folder.names(nested=False)
    if found := [name for name in names if name == "model" or name.endswith(_PROGRAM)]:
        return found
    stems = [name.removesuffix(_PARAMETERS) for name in names if name.endswith(_PARAMETERS)]
    return [stem + _PADDLE_3 for stem in stems if folder.has(stem + _PADDLE_3)]


def _only_program(folder: Folder) -> str:
    if len(names := _programs(folder)) == 1:
        return names[0]
    if names:
        raise fail(f"{folder.path!r} has several programs, so give the path of one: {shorten(', '.join(names), 300)}")
    below = [each for pattern in (_FLUID_PROGRAM, "*" + _PROGRAM) for each in Path(folder.path).glob("*/" + pattern)]
    advice = f"there is one in {str(min(below).parent)!r}" if below else "for any other name, give that file's path"
    raise fail(f"{folder.path!r} has no program, which is a {_FLUID_PROGRAM} or a *{_PROGRAM}; {advice}")


def _combined_parameters(folder: Folder, program: str) -> str | None:
    usual = [Path(program).stem + _PARAMETERS, *_USUAL_PARAMETERS]
    if not (combined := next(filter(folder.has, usual), None)):
        return None
    with folder.open(program) as opened:
        variables = read_message(opened).blocks[0].vars
    stored = [each.name for each in variables if each.persistable and each.type.kind == VarType.LOD_TENSOR]
    return None if stored and folder.has(str(stored[0])) else combined
