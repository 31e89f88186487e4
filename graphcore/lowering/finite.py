"""FLAGS_check_nan_inf: more nodes after each op, which fail the run if it made a NaN or an infinity.

Only an op's outputs are looked at, so whatever its lowering does with -inf on the way is its own business.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from graphcore.program.operator import Operator
from graphcore_ops.ir.dtypes import INDEX, is_float
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import TensorList, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.primitives.elementwise.basic import cast, equal, not_equal
from graphcore_ops.primitives.tensor.reduction import all_axes, reduce_sum
from graphcore_ops.primitives.tensor.shaping import reshape
from graphcore_runtime.computation import LoDValue


@primitive(infer=lambda *_, **__: TensorType((1,), INDEX), host=True, impure=True)
def refuse_any(
    xp: ArrayModule, found: Array, inherited: tuple[Array, ...], *, text: str, names: tuple[str, ...], excuses: int
) -> Array:
    """Fail if the count `found` is not zero.

    `inherited` is the same count for each input. If one of the first `excuses` has any, the op is not at fault.
    """
    holders = [name for name, count in zip(names, inherited, strict=True) if count[0]]
    if found[0] and not any(count[0] for count in inherited[:excuses]):
        cause = f"; its input {holders[0]!r} already had some" if holders else ""
        raise OperandError(f"{text} in {found[0]} of its elements{cause}")
    return np.zeros(1, INDEX)


def _count(marked: Value) -> Value:
    return reshape(reduce_sum(cast(marked, INDEX), all_axes(marked)), (1,))


def _nans(x: Value) -> Value:
    return _count(not_equal(x, x))


def _infinities(x: Value) -> Value:
    return _count(equal(abs(x), math.inf))


def _floats(names: Iterable[str], given: Iterable[LoDValue | None]) -> Mapping[str, Value]:
    tensors = {name: x.value for name, x in zip(names, given, strict=False) if x}
    return {name: x for name, x in tensors.items() if is_float(x.dtype) and not isinstance(x, TensorList)}


def _states_an_infinity(op: Operator) -> bool:
    return any(isinstance(attr, float | np.ndarray) and np.isinf(attr).any() for attr in op.attrs.values())


def finite_checks(
    op: Operator,
    inputs: Sequence[LoDValue | None],
    outputs: Sequence[LoDValue | None],
    used: Collection[str],
    fed: Collection[str],
) -> list[Value]:
    """Values whose computation checks the op's used outputs.

    An infinity that the program spells out, as a mask does, may be passed on. One that was fed may not.
    """
    given = _floats(op.input_arg_names, inputs)
    names = tuple(sorted(given, key=lambda name: name in fed))
    kinds = [("NaN", _nans, 0)]
    # What a block or an array passes on was checked when it was made.
    passes_on = any(x and isinstance(x.value, TensorList) for x in inputs) or (op.sub_block is not None)
    if not _states_an_infinity(op) and not passes_on:
        kinds.append(("an infinity", _infinities, sum(name not in fed for name in names)))
    return [
        refuse_any(
            count(y),
            tuple(count(given[each]) for each in names),
            text=f"its output {name!r} has {kind}",
            names=names,
            excuses=excuses,
        )
        for name, y in _floats(op.output_arg_names, outputs).items()
        if name in used
        for kind, count, excuses in kinds
    ]
