"""Beam search's bookkeeping. A source's hypotheses are its prefixes, and each goes on with some candidates."""

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.control.ranking import VECTOR
from graphcore_ops.primitives.sequence.row_indices import runs
from graphcore_ops.primitives.sequence.segments import GAP


def _owners(offsets: Array) -> Array:
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def _survivors(scores: Value, *_: Value, **__: int) -> tuple[TensorType, TensorType]:
    return VECTOR, TensorType((scores.shape[0] + 1,), INDEX)


@primitive(infer=_survivors, several=True, host=True)
def best_candidates(xp: ArrayModule, scores: Array, ended: Array, sources: Array, *, beam: int) -> tuple[Array, Array]:
    """The flat positions of each source's `beam` best scores, prefix by prefix, and each prefix's offset in them.

    A prefix that has `ended` offers only its first candidate. A source that would keep no others keeps none.
    """
    height, width = scores.shape
    offered = np.flatnonzero(~ended[:, None] | (np.arange(width) == 0))
    prefixes = offered // max(width, 1)
    owners = _owners(sources)[prefixes]
    ranked = np.lexsort((-prefixes, -scores.ravel()[offered], owners))  # as in Fluid, the later prefix wins a tie
    kept = ranked[np.arange(len(ranked)) - owners.searchsorted(owners) < beam]
    going = np.bincount(owners[kept], ~ended[prefixes[kept]], len(sources)) > 0
    kept = kept[going[owners[kept]]]
    kept = kept[prefixes[kept].argsort(kind="stable")]
    return offered[kept], prefixes[kept].searchsorted(np.arange(height + 1))


@primitive(infer=lambda *_, **__: (VECTOR,) * 3, several=True, host=True)
def hypothesis_rows(
    xp: ArrayModule, ids: Array, scores: Array, sources: Array, prefixes: Array, steps: int, *, end: int
) -> tuple[Array, Array, Array]:
    """The rows of each source's hypotheses, best first, and their two levels of offsets.

    The operands are what all steps of a search chose, end to end. Only the last `end` of a hypothesis is kept.
    """
    require(steps and not (len(sources) - 1) % steps, "there must be a step, and the same sources at each")
    count = (len(sources) - 1) // steps
    bounds = prefixes[sources]
    if not len(ids):
        return bounds[:0], np.zeros(count + 1, INDEX), bounds[:1]
    require(len(scores) == len(ids) == bounds[-1], "the ids, their LoD and the scores must have as many rows")
    firsts = np.arange(steps + 1) * count
    extended = np.array_equal(np.diff(sources[firsts])[1:], np.diff(bounds[firsts])[:-1])
    require(extended, "the prefixes of each step must be the rows of the step before")
    parents = np.maximum(_owners(prefixes) - sources[count], GAP)  # so the first step's rows have none

    sizes = np.diff(bounds).reshape(steps, count)
    last = (steps - 1 - (sizes[::-1] > 0).argmax(0)) * count + np.arange(count)
    leaves, per_source = runs(bounds[last], sizes.ravel()[last])
    leaves = leaves[np.lexsort((-scores[leaves], _owners(per_source)))]
    paths = np.empty((len(leaves), steps), INDEX)
    paths[:, -1] = leaves
    for step in reversed(range(1, steps)):
        paths[:, step - 1] = np.where(paths[:, step] == GAP, GAP, parents[paths[:, step]])
    kept = (paths != GAP) & (ids[paths] != end)
    kept[:, -1] = True
    return paths[kept], per_source, np.concatenate(([0], kept.sum(1).cumsum()))


def _traced(parents: Value) -> TensorType:
    require_dtype("iu", parents)
    require(parents.ndim == 3, f"expected [steps, batch, beam], not {parents}")
    return TensorType(parents.shape, INDEX)


@primitive(infer=_traced, host=True, abstract=True)
def trace_beams(xp: ArrayModule, parents: Array) -> None:
    """For each final beam, the flat position of its ancestor at each step."""
