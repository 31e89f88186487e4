"""Einstein summation, as one batched matrix product for each further operand."""

import string

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.grids import diagonal
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import broadcast_shapes, product
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import broadcast_to, reshape, transpose


def _arranged(x: Value, labels: str, order: str) -> Value:
    """`x` with its axes in that order. Those that `order` lacks are summed away."""
    x = transpose(x, tuple(map(labels.index, [*order, *[label for label in labels if label not in order]])))
    summed = tuple(range(len(order), x.ndim))
    return reshape(reduce_sum(x, summed), x.shape[: len(order)]) if summed else x


def _without_repeats(x: Value, labels: str) -> tuple[Value, str]:
    """Two axes with one label stand for their diagonal."""
    for label in dict.fromkeys(labels):
        while (first := labels.index(label)) != (last := labels.rindex(label)):
            x = diagonal(x, axis1=first, axis2=last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return x, labels


def _contracted(left: Value, first: str, right: Value, second: str, needed: str) -> tuple[Value, str]:
    batch, inner = ("".join(k for k in first if k in second and (k in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(k for k in own if k in needed and k not in batch) for own in (first, second))
    sizes: dict[str, Dim] = {}
    for label, dim in zip(first + second, left.shape + right.shape, strict=True):
        (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (dim,))

    def matrices(x: Value, labels: str, *groups: str) -> Value:
        x = broadcast_to(_arranged(x, labels, "".join(groups)), tuple(sizes[k] for k in "".join(groups)))
        return reshape(x, tuple(product(sizes[k] for k in group) for group in groups))

    result = matrices(left, first, batch, rows, inner) @ matrices(right, second, batch, inner, columns)
    return reshape(result, tuple(sizes[k] for k in batch + rows + columns)), batch + rows + columns


@fluid_op("einsum")
def _einsum(Operands: list[Value], *, equation: str) -> Value:
    given, arrow, wanted = equation.partition("->")
    terms = given.split(",")
    require(arrow and len(terms) == len(Operands), f"the equation {equation!r} does not fit the operands")
    # Punctuation marks stand for the axes under an ellipsis, which line up at the end.
    spare = [x.ndim - len(term) + 3 if "..." in term else 0 for x, term in zip(Operands, terms, strict=True)]
    terms = [term.replace("...", string.punctuation[:count][::-1]) for term, count in zip(terms, spare, strict=True)]
    wanted = wanted.replace("...", string.punctuation[: max(spare)][::-1])
    for x, term in zip(Operands, terms, strict=True):
        require(len(term) == x.ndim, f"each axis of {x} needs a label in {equation!r}")
    require(len(set(wanted) & set("".join(terms))) == len(wanted), f"the result's labels in {equation!r} are wrong")
    (result, labels), *others = map(_without_repeats, Operands, terms)
    for count, (x, term) in enumerate(others, 2):
        result, labels = _contracted(result, labels, x, term, wanted + "".join(terms[count:]))
    return _arranged(result, labels, wanted)
