"""`graphcore check`: every name in a project that graphcore does not support."""

import ast
import contextlib
import importlib.util
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from graphcore.porting import legacy
from graphcore.porting.uses import Problem, Uses

NOT_PYTHON_3 = "Python 3 cannot read these files, so only their imports and dotted names were checked."

_STRING_OR_COMMENT = re.compile(r"""#[^\n]*|('''|\"\"\").*?(?:\1|\Z)|(['"])(?:\\.|[^\\\n])*?(?:\2|$)""", re.S | re.M)
_IMPORT_OR_DOTTED_NAME = re.compile(
    r"\b(?:from +[\w.]+ +)?import\b *(?:\([\w\s,]*\)|(?:\\\n|[^\n;])+)|(?<![\w.])\w+(?:\.\w+)+"
)


def _source_files(path: Path) -> Iterator[Path]:
    """Hidden folders and installed packages are no part of the project."""
    if not path.is_dir():
        if path.suffix.lower() not in ("", ".py"):
            raise OSError(f"{path} is not a folder or a Python file")
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {str(path)!r}")
        yield path
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name != "site-packages")
        paths = (Path(folder, name) for name in sorted(files) if name[0] != "." and name.lower().endswith(".py"))
        yield from filter(Path.is_file, paths)


def _salvage(source: str) -> ast.Module:
    """The imports and dotted names of a file that does not parse, as if each were a statement on its line."""
    code = _STRING_OR_COMMENT.sub(lambda found: " " + "\n" * found[0].count("\n"), source)
    statements, line, position = [], 0, 0
    for found in _IMPORT_OR_DOTTED_NAME.finditer(code):
        line += code.count("\n", position, position := found.start())
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            statements += ast.increment_lineno(ast.parse(found[0]), line).body
    return ast.Module(statements, [])


def _scan(path: Path) -> Uses:
    with warnings.catch_warnings(action="ignore"):  # such as of "\d" in a string
        try:
            return Uses(ast.parse(path.read_bytes()))
        except SyntaxError as error:
            line, why = error.lineno or 1, error.msg
        except (ValueError, RecursionError, MemoryError) as error:
            line, why = 1, str(error) or "it is nested too deeply"
        uses = Uses(_salvage(path.read_text("latin1")))
    uses.problems.add(Problem(line, why, NOT_PYTHON_3))
    return uses


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def check(paths: Sequence[Path]) -> tuple[str, bool]:
    """The report, and whether all is supported."""
    files = list(dict.fromkeys(file for path in paths for file in _source_files(path)))
    if not files:
        raise FileNotFoundError(f"there are no Python files in {', '.join(map(str, paths))}")
    problems, assigned, imported = list[tuple[Path, Problem]](), set[str](), set[str]()
    for file in files:
        uses = _scan(file)
        problems += [(file, problem) for problem in sorted(uses.problems, key=lambda problem: problem[:2])]
        assigned |= uses.assigned
        imported |= uses.imported
    problems = [(file, problem) for file, problem in problems if problem.unless_assigned not in assigned]

    by_reason = defaultdict(list)
    for file, (line, name, reason, _) in problems:
        by_reason[reason].append(f"  {file}:{line}: {re.sub(r'^paddle[.](?=fluid)', '', name)}")
    parts = ["\n".join([reason, *places]) for reason, places in by_reason.items()]
    own = {name for file in files for name in (file.stem, file.parent.name)}
    if lacking := sorted(name for name in (imported & legacy.MODULES) - own if not importlib.util.find_spec(name)):
        parts.append(f"Imported, but not installed: {', '.join(lacking)}. To get them: {legacy.INSTALL}")
    affected = len({file for file, _ in problems})
    found = f"{_count(len(problems), 'problem')} in {affected} of" if problems else "Nothing unsupported in"
    return "\n\n".join([*parts, f"{found} {_count(len(files), 'file')}."]), not problems
