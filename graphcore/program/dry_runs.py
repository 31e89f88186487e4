"""Lowers an op on placeholders as it is appended, which checks it and shows what its outputs will be like."""

from collections.abc import Hashable
from typing import Any

from graphcore.optypes.registry import OP_TYPES, Declared, Slots
from graphcore.program.operator import Operator
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.primitives.tensor.random import Key
from graphcore_runtime.computation import Layout


class DryRuns:
    """Those of one program. Deep models repeat their blocks, so most ops can share an earlier op's results."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Slots] = {}

    def results(self, op: Operator) -> Slots:
        """The op's outputs by slot, as values that nothing will compute."""
        layouts = {name: op.block.var(name).layout for name in op.input_arg_names}
        if not all(map(_is_plain, op.attrs.values())):
            return _lower(op, layouts)
        # A variable that is given twice has the same unknown sizes twice, so the key says which inputs are one.
        numbers = {name: number for number, name in enumerate(layouts)}
        wiring = [(slot, *map(numbers.get, names)) for slot, names in op.inputs.items()]
        key = (OP_TYPES[op.type], repr(op.attrs), *wiring, *layouts.values())
        if key not in self._results:
            self._results[key] = _lower(op, layouts)
        return self._results[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return DryRuns, ()  # a copy of the program starts with none


def _is_plain(attr: object) -> bool:
    """Whether its `repr` says all there is to it."""
    return all(map(_is_plain, attr)) if isinstance(attr, list) else isinstance(attr, int | float | str)


def _lower(op: Operator, layouts: dict[str, Layout]) -> Slots:
    declared = {name: Declared(*layout.placeholder()) for name, layout in layouts.items()}
    inputs = {slot: [declared[name] for name in names] for slot, names in op.inputs.items()}
    try:
        return OP_TYPES[op.type].lower(inputs, op.attrs, lambda: Key((0,)))
    except OperandError as error:
        raise op.error(error) from None
