"""Running a block only if a condition holds."""

import contextlib
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from graphcore.dtypes import VarType
from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._control.nests import map_structure
from graphcore.fluid.layers._control.sub_blocks import require_condition, sub_block
from graphcore.fluid.layers._elementwise.arithmetic import cast
from graphcore.fluid.layers._elementwise.comparisons import logical_and, logical_not
from graphcore.fluid.layers._tensor.creation import assign, fill_constant
from graphcore.program import names
from graphcore.program.block import Block
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_integer

Branch = Callable[[], Any]


class ConditionalBlock:
    """`with block():` runs if the one input is true or, without `is_scalar_condition`, if nothing it reads is empty."""

    def __init__(self, inputs: Sequence[Variable], is_scalar_condition: bool = False, name: str | None = None) -> None:
        if is_scalar_condition:
            require_condition("a conditional block", inputs[0])
        self.inputs, self._is_scalar, self._layer = inputs, is_scalar_condition, LayerCall("conditional_block", name)

    def block(self) -> contextlib.AbstractContextManager[Block]:
        return sub_block(self._finish)

    def _finish(self, block: Block, reads: list[str], writes: list[str]) -> None:
        outer, inputs = self._layer.program.current_block(), {"Cond": self.inputs, "Input": reads}
        outputs = {"Out": writes, "Scope": outer.create_var(type=VarType.STEP_SCOPES)}
        outer.append_op(
            "conditional_block", inputs, outputs, {"sub_block": block, "is_scalar_condition": self._is_scalar}
        )


class Switch:
    """`with switch.case(condition):` blocks, of which the first that holds runs, or else `with switch.default():`."""

    def __init__(self, name: str | None = None) -> None:
        self._none_yet: Variable | None = None

    def __enter__(self) -> "Switch":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @contextlib.contextmanager
    def case(self, condition: Variable) -> Iterator[None]:
        require_condition("Switch.case", condition)
        before, passed = self._none_yet, logical_not(condition)
        taken, after = (condition, passed) if before is None else (logical_and(before, x) for x in (condition, passed))
        with ConditionalBlock([taken], is_scalar_condition=True).block():
            yield
        self._none_yet = after

    def default(self) -> contextlib.AbstractContextManager[Block]:
        if self._none_yet is None:
            raise fail("Switch.default needs a case before it")
        return ConditionalBlock([self._none_yet], is_scalar_condition=True).block()


def _choose(layer: LayerCall, conditions: Sequence[Variable], branches: Sequence[Branch | None]) -> Any:
    """The results of the branch of the first condition that holds. There is one more branch, for when none does."""
    outer, switch = layer.program.current_block(), Switch()

    def passed_out(result: Any) -> Any:
        if isinstance(result, numbers.Real):
            result = fill_constant([1], type(result), result)  # type: ignore[arg-type]
        if result is not None:
            require_variable(layer.name, **{"each result of a branch": result})
            return assign(result, outer.create_var(name=names.generate(layer.name + ".branch")))
        return None

    def selected(*choices: Any) -> Variable | None:
        if all(choice is None for choice in choices):
            return None
        if any(choice is None for choice in choices):
            raise fail(f"{layer.name}: one branch returns None where another returns a Variable")
        return layer.op("select_input", {"X": list(choices), "Mask": index})

    for branch in branches:
        if branch is not None and not callable(branch):
            raise wrong_type(f"{layer.name}: a branch must be a function that takes no arguments, not {branch!r}")
    for condition in conditions:
        require_condition(layer.name, condition)
    conditions = [assign(condition) for condition in conditions]  # since a branch may write to one
    index = fill_constant([1], "int32", 0)
    for condition in reversed(conditions):
        index = (index + 1) * cast(logical_not(condition), "int32")
    results = []
    for number, branch in enumerate(branches):
        with switch.case(conditions[number]) if number < len(conditions) else switch.default():
            results.append(map_structure(passed_out, branch() if branch else None))
    return map_structure(selected, *results)


def cond(pred: Variable, true_fn: Branch | None = None, false_fn: Branch | None = None, name: str | None = None) -> Any:
    """`true_fn()` if `pred` holds, else `false_fn()`. Only the ops that the chosen function adds are run."""
    return _choose(LayerCall("cond", name), [pred], [true_fn, false_fn])


def case(
    pred_fn_pairs: Sequence[tuple[Variable, Branch]], default: Branch | None = None, name: str | None = None
) -> Any:
    """The function of the first pair whose condition holds; else `default`, or without one the last pair's."""
    if not pred_fn_pairs or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pred_fn_pairs):
        raise wrong_type(f"case takes a list of (condition, function) pairs, not {pred_fn_pairs!r}")
    conditions, branches = zip(*pred_fn_pairs, strict=True)
    if default is None:
        return branches[0]() if len(branches) == 1 else _choose(LayerCall("case", name), conditions[:-1], branches)
    return _choose(LayerCall("case", name), conditions, (*branches, default))


def switch_case(
    branch_index: Variable,
    branch_fns: Mapping[int, Branch] | Sequence[Branch | tuple[int, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The function numbered `branch_index`; else `default`, or without one that with the highest number."""
    if not isinstance(branch_index, Variable) or not is_integer(branch_index.layout.dtype):
        raise wrong_type(f"switch_case: branch_index must be an integer Variable, not {branch_index!r}")
    given: Any = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    pairs = list(enumerate(given)) if all(map(callable, given)) else given
    if not all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], numbers.Integral) for pair in pairs):
        raise wrong_type(f"switch_case takes functions, or (integer, function) pairs, not {branch_fns!r}")
    if len(dict(pairs)) != len(pairs):
        raise fail(f"switch_case: the numbers {[number for number, _ in pairs]} are not all different")
    return case([(branch_index == number, branch) for number, branch in sorted(dict(pairs).items())], default, name)
