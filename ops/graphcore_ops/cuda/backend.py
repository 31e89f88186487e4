"""The GPU's backend: all that the runtime may import from this package."""

from graphcore_ops.backend import Backend
from graphcore_ops.cuda.control.validation import Alarm as Alarm
from graphcore_ops.cuda.elementwise.fused import can_fuse, pays_alone

_KERNELS = {
    "elementwise.exact": "fmod floor_divide cast",
    "elementwise.fused": "fused",
    "lambda_position": "lambda_position lambda_position_backward",
    "sequence.crf": "crf_cost crf_cost_backward",
    "sequence.segments": "copy_rows sum_rows segment_argmax",
    "sequence.viterbi": "viterbi best_paths",
    "tensor.coin_flips": "coin_flips",
    "tensor.extremes": "reduce_min extreme_position",
    "tensor.random": "uniform normal",
    "tensor.rows": "spread_rows spread_slices",
}

# Nothing is hoisted, since other libraries may write to a GPU's tensors unnoticed.
CUDA = Backend("graphcore_ops.cuda", _KERNELS, ("simplify", "fuse", "place_values"), can_fuse, pays_alone)
