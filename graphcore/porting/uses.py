"""Follows one file's imports and assignments, to find what it asks of Paddle. Nothing of the file is run."""

import ast
import builtins
import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from graphcore.porting import api
from graphcore.porting.api import Known

_OPENS_SCOPE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_OPENS_SCOPE += (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)  # type: ignore[assignment]

_GRAPHCORE = Known("graphcore", None)


class Problem(NamedTuple):
    line: int
    name: str
    reason: str
    # It is no problem if the project itself assigns this somewhere: a whole path, or an object's attribute.
    unless_assigned: str | None = None


class _Scope:
    def __init__(self, node: ast.AST, outer: "_Scope | None") -> None:
        self.is_class = isinstance(node, ast.ClassDef)
        self.outer: _Scope | None = outer.outer if outer and outer.is_class else outer  # methods skip their class
        # For each name, a way to evaluate each thing that is assigned to it.
        self.bindings: dict[str, list[Callable[[], Known | None]]] = defaultdict(list)


def _paddle_path(module: str) -> str | None:
    """The name under `paddle` of an imported module, if it has one."""
    path = re.sub(r"^graphcore\.(paddle|(?=fluid\b))", lambda found: found[1] or "paddle.", module)
    return path if path.partition(".")[0] == "paddle" else None


class Uses:
    """The order of statements is ignored, so a name is followed only if all that is assigned to it agrees."""

    def __init__(self, tree: ast.AST) -> None:
        self.problems: set[Problem] = set()
        self.assigned: set[str] = set()
        self.imported: set[str] = set()
        self._starred: list[Known | None] = []
        self._values: dict[object, Known | None] = {}
        nodes = list(self._bind_names(tree))
        owners = {node.value for node, _ in nodes if isinstance(node, ast.Attribute)}
        for node, scope in nodes:
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                owner = self._evaluate(node.value, scope)
                self.assigned |= {node.attr, f"{owner.path}.{node.attr}"} if owner else {node.attr}
            elif isinstance(node, ast.Attribute | ast.Name | ast.Call):
                known = self._evaluate(node, scope)
                if node not in owners:  # only the whole of a dotted name is listed
                    self._note_refusal(known, node.lineno)

    def _bind_names(self, tree: ast.AST) -> Iterator[tuple[ast.AST, _Scope]]:
        """Gives every node with its scope, and meanwhile fills the scopes in."""
        pending: list[tuple[ast.AST, _Scope]] = [(tree, _Scope(tree, None))]
        while pending:
            node, scope = pending.pop()
            yield node, scope
            children = list(ast.iter_child_nodes(node))
            match node:
                case ast.Import() | ast.ImportFrom():
                    self._import(node, scope)
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    children = [value]
                    if not (isinstance(value, ast.Constant) and value.value is None):  # a mere placeholder
                        scope.bindings[name].append(functools.partial(self._evaluate, value, scope))
                case (
                    ast.Name(id=name, ctx=ast.Store())
                    | ast.arg(arg=name)
                    | ast.FunctionDef(name=name)
                    | ast.ClassDef(name=name)
                    | ast.ExceptHandler(name=str(name))
                ):
                    scope.bindings[name].append(lambda: None)
            inner = _Scope(node, scope) if isinstance(node, _OPENS_SCOPE) else scope
            pending += [(child, inner) for child in children]

    def _import(self, node: ast.Import | ast.ImportFrom, scope: _Scope) -> None:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(node, ast.Import):
                self.imported.add(alias.name.partition(".")[0])
                known = self._module(alias.name, alias.lineno)
                self._note_refusal(known, alias.lineno)
                known = known if alias.asname else self._module(name, alias.lineno)
            else:
                source = "." * node.level + (node.module or "")
                self.imported.add(source.partition(".")[0])
                known = self._module(source, node.lineno)
                if name == "*":
                    self._starred.append(known)
                else:
                    known = known and self._member(known, alias.name, alias.lineno)
                self._note_refusal(known, alias.lineno)
            scope.bindings[name].append(lambda known=known: known)  # type: ignore[misc]

    def _module(self, name: str, line: int) -> Known | None:
        if path := _paddle_path(name):
            with self._noting_missing(line):
                return api.module(path)
        return _GRAPHCORE if name == "graphcore" else None

    def _member(self, owner: Known, name: str, line: int) -> Known | None:
        if owner is _GRAPHCORE:
            return self._module(f"graphcore.{name}", line)
        with self._noting_missing(line, name if owner.is_instance else f"{owner.path}.{name}"):
            return api.member(owner, name)
        return None

    @contextlib.contextmanager
    def _noting_missing(self, line: int, unless_assigned: str | None = None) -> Iterator[None]:
        try:
            yield
        except api.Missing as missing:
            self.problems.add(Problem(line, missing.path + missing.hint, missing.reason, unless_assigned))

    def _note_refusal(self, known: Known | None, line: int) -> None:
        if known and (reason := known.refusal):
            self.problems.add(Problem(line, known.path, reason))

    def _evaluate(self, node: ast.AST, scope: _Scope) -> Known | None:
        if node not in self._values:
            self._values[node] = None  # which ends a cycle, as in `x = x.clone()`
            self._values[node] = self._evaluate_anew(node, scope)
        return self._values[node]

    def _evaluate_anew(self, node: ast.AST, scope: _Scope) -> Known | None:
        match node:
            case ast.Name(name, ast.Load()):
                return self._look_up(name, scope)
            case ast.Attribute(value, name) | ast.Call(ast.Name("getattr"), [value, ast.Constant(str(name))]):
                owner = self._evaluate(value, scope)
                return owner and self._member(owner, name, node.end_lineno or node.lineno)
            case ast.Call(function, _, keywords) if known := self._evaluate(function, scope):
                for keyword in keywords:
                    if keyword.arg:
                        with self._noting_missing(keyword.lineno):
                            api.check_keyword(known, keyword.arg)
                return api.result(known)
        return None

    def _look_up(self, name: str, scope: _Scope | None) -> Known | None:
        while scope and name not in scope.bindings:
            scope = scope.outer
        if scope is None:
            return None if hasattr(builtins, name) else self._from_star_import(name)
        if (key := (scope, name)) not in self._values:
            self._values[key] = None
            first, *others = (evaluate() for evaluate in scope.bindings[name])
            self._values[key] = first if all(first and other and first.item is other.item for other in others) else None
        return self._values[key]

    def _from_star_import(self, name: str) -> Known | None:
        for module in filter(None, self._starred):
            # A module that is left out has every name, so it cannot be told which came from there.
            if not module.refusal and hasattr(module.item, name):
                return api.member(module, name)
        # These two often come by way of a module of the project's own.
        if self._starred and name in ("paddle", "fluid"):
            return api.module("paddle" if name == "paddle" else "paddle.fluid")
        return None
