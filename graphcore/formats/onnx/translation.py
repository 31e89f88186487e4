"""Walks a value graph, and hands each node to its primitive's rule."""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from graphcore.formats.onnx.builder import Builder, Inexpressible, Tensor
from graphcore.formats.onnx.idioms import Idioms
from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import Node, Symbol, TensorList, substitute
from graphcore_ops.primitives.control.loops import Body
from graphcore_runtime.computation import Computation
from graphcore_runtime.passes.bodies import open_body, trim_loops
from graphcore_runtime.places import CPUPlace

Rule = TypeVar("Rule", bound=Callable[..., Any])
Known = dict[Symbol, Any]

# By primitive. A rule has the signature of the kernel, with the Translator for `xp` and Tensors for symbols.
RULES: dict[str, Callable[..., Any]] = {}


def rule(function: Rule) -> Rule:
    """Declare the rule for the primitive of the same name."""
    RULES[function.__name__] = function
    return function


@functools.cache
def _backend() -> Backend:
    """To the passes, the rules are a device's kernels: a composite primitive without one is spelled out."""
    rules = importlib.import_module(f"{__package__}.rules")
    for module in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}."):
        importlib.import_module(module.name)
    return dataclasses.replace(CPUPlace.backend, kernels={"rules": " ".join(RULES)})


def simplified(computation: Computation) -> Computation:
    return Idioms(_backend()).rebuild(trim_loops(computation, _backend()))


class Translator(Builder):
    """It goes on past what ONNX cannot do, so that `obstacles` lists all of that."""

    def __init__(self, reserved: Iterable[str]) -> None:
        super().__init__(reserved)
        self.obstacles: list[tuple[Any, str]] = []  # a node's origin, and what it needs

    def translate(self, nodes: Iterable[Node], known: Known) -> None:
        """Add the nodes' outputs to `known`, which starts with the inputs."""
        known.update({symbol: dataclasses.replace(x, symbol=symbol) for symbol, x in known.items()})
        outer = self.label
        for node in nodes:
            if node.outputs and all(output in known for output in node.outputs):
                continue
            self.label = getattr(node.origin, "type", outer)
            try:
                results = self._apply(node, known)
            except Inexpressible as error:
                self.obstacles.append((node.origin, str(error)))
                results = [self.value(getattr(y, "dtype", INDEX), isinstance(y, TensorList)) for y in node.outputs]
            for symbol, result in zip(node.outputs, results, strict=True):
                if result is not None:  # as for a result that the rule was told is unused
                    tensor = result if isinstance(result, Tensor) else self.tensor(result)
                    known[symbol] = dataclasses.replace(tensor, symbol=symbol)
        self.label = outer

    def _apply(self, node: Node, known: Known) -> Sequence[Any]:
        primitive = node.primitive
        if not _backend().has_kernel(primitive):
            raise Inexpressible(f"the primitive {primitive.name}")
        attrs = {name: substitute(attr, known) for name, attr in node.attrs.items()}
        results = RULES[primitive.name](self, *substitute(node.args, known), **attrs)
        return results if primitive.several else [results]

    def call(self, body: Body, operands: Sequence[Tensor]) -> Any:
        """The results of one step of a loop."""
        step = Idioms(_backend()).rebuild(open_body(body, _backend()))
        known: Known = dict(zip(step.parameters, operands, strict=True))
        self.translate(step.nodes(), known)
        return substitute(step.results, known)
