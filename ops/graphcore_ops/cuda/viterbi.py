"""The best path of a CRF."""

from typing import Any

import numpy as np

from graphcore_ops.crf import require_chain
from graphcore_ops.cuda.chains import DOUBLE, run_chains
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import INDEX


def viterbi(xp: ArrayModule, emission: Array, transition: Array, offsets: Array) -> Any:
    require_chain(emission, transition)
    rows, tags = emission.shape
    path = xp.empty((rows, 1), INDEX)
    scratch = xp.empty((len(offsets) - 1, 2, tags), DOUBLE), xp.empty((rows, tags), np.int32)
    run_chains(xp, "viterbi.cu", "decode", emission, offsets, tags, emission, transition, offsets, *scratch, path)
    return path
