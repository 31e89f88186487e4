"""The best paths of a CRF."""

from typing import Any

import numpy as np

from graphcore_ops.cuda.sequence.chains import run_chains
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.control.validation import all_within
from graphcore_ops.primitives.sequence.crf import NO_PATH, require_chain


def best_paths(xp: ArrayModule, emission: Array, transition: Array, offsets: Array, k: int) -> tuple[Any, Any]:
    require_chain(emission, transition)
    rows, tags = emission.shape
    results = xp.empty((rows, k), INDEX), xp.empty((len(offsets) - 1, k), DOUBLE)
    scratch = [xp.empty((rows, width), dtype) for width in (tags, k) for dtype in (DOUBLE, np.int32)]
    run_chains(xp, "viterbi", "decode", emission, offsets, tags, k, emission, transition, offsets, *scratch, *results)
    require(all_within(results[0], 0, tags), NO_PATH)
    return results


def viterbi(xp: ArrayModule, emission: Array, transition: Array, offsets: Array) -> Any:
    return best_paths(xp, emission, transition, offsets, 1)[0]
