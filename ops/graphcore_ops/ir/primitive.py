"""A primitive gathers one operation's shape rule, kernel, gradient and simplifications."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

from numpy.typing import NDArray

from graphcore_ops.ir.graph import PRIMITIVES, Value, current_builder

Array: TypeAlias = NDArray[Any]
ArrayModule: TypeAlias = Any  # NumPy or CuPy, with the place's own allocator behind `empty` and `zeros`
Rule: TypeAlias = Callable[..., Any]
Result = TypeVar("Result")


class Traits(TypedDict, total=False):
    """What the compiler may assume of a primitive."""

    # The result may share memory with an operand. Otherwise kernels return new arrays.
    view: bool
    # Each application gives a new result, so it is never merged with another or folded.
    impure: bool
    # Given its first operand as `out`, the kernel updates it, cannot fail, and may be repeated.
    updates: bool
    # An elementwise primitive's result for one element, over the kernel's parameter names.
    scalar: str
    # It runs on the host whatever the place, since it works on offsets or its results' sizes depend on data.
    host: bool
    # These operands stay on the host, where they steer the kernel's loops.
    steered_by: tuple[str, ...]
    # The kernel is told the positions of the results that nothing reads, as `unused`, and may give None for them.
    skips_unused: bool
    # It puts operands into lists or takes them out, so its results may share memory with anything.
    container: bool
    # It goes through its rows one after another, so the cores are best used by running two side by side.
    sequential: bool
    # The function is no kernel: it spells the primitive out in other primitives.
    composite: bool
    # The function only gives the signature, and each backend has its own kernel.
    abstract: bool


class Primitive(Generic[Result]):
    """Calling a primitive adds a node. Operands are positional and attributes are keywords."""

    def __init__(self, function: Rule, infer: Rule, several: bool, traits: Traits) -> None:
        self.name, self.__doc__ = function.__name__, function.__doc__
        self.function, self.infer, self.several, self.traits = function, infer, several, traits
        parameters = list(inspect.signature(function).parameters.values())[0 if traits.get("composite") else 1 :]
        self.operands = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self.takes_out = any(p.name == "out" for p in parameters)
        self.defaults = {name: value for name, value in (function.__kwdefaults__ or {}).items() if name != "out"}
        # Whether its results follow from its operands alone, and are its own.
        self.is_pure = not traits.keys() & {"impure", "container"}
        self.gradient_rules: dict[str, Rule] = {}
        self.joint_gradient_rule: Rule | None = None
        self.rewrites: list[Rule] = []
        PRIMITIVES.setdefault(self.name, self)

    def __call__(self, *args: Any, **attrs: Any) -> Result:
        outputs: Any = current_builder.get().apply(self, args, self.defaults | attrs)
        result: Result = outputs if self.several else outputs[0]
        return result

    def __repr__(self) -> str:
        return self.name

    def gradient(self, **rules: Rule) -> None:
        """Give each operand a rule `(g, result, *operands, **attrs)`. Returning None means zero."""
        self.gradient_rules.update(rules)

    def joint_gradient(self, rule: Rule) -> Rule:
        """Set one rule that returns a tuple with a gradient, or None, for each of the leading operands."""
        self.joint_gradient_rule = rule
        return rule

    def rewrite(self, rule: Rule) -> Rule:
        """Add a rule `(*operands, **attrs)` that returns a cheaper equivalent, or None."""
        self.rewrites.append(rule)
        return rule

    def portable_kernel(self, xp: ArrayModule) -> Rule:
        """The function that computes this primitive on the arrays of `xp`. A backend may have a faster one."""
        if self.traits.get("abstract"):
            raise NotImplementedError(f"{self.name} has no portable kernel, and this device has none of its own")
        return MethodType(self.function, xp)


@overload
def primitive(*, infer: Rule, **traits: Unpack[Traits]) -> Callable[[Rule], Primitive[Value]]: ...
@overload
def primitive(
    *, infer: Rule, several: Literal[True], **traits: Unpack[Traits]
) -> Callable[[Rule], Primitive[tuple[Value, ...]]]: ...
def primitive(*, infer: Rule, several: bool = False, **traits: Unpack[Traits]) -> Callable[[Rule], Primitive[Any]]:
    """Declare a primitive by its kernel, `(xp, *operands, **attrs)`.

    `infer` takes the same arguments as symbols and returns a TensorType, or one for each of `several`
    results. A kernel with an `out` keyword is offered a buffer of that type, or None.
    """
    return lambda function: Primitive(function, infer, several, traits)


def made_by(value: object, producer: Primitive[Any]) -> bool:
    """Whether `value` is a tensor that `producer` computed."""
    return isinstance(value, Value) and value.node.primitive is producer
