"""The GPU's backend: all that the runtime may import from this package."""

from graphcore_ops.backend import Backend
from graphcore_ops.cuda.control.validation import Alarm as Alarm
from graphcore_ops.cuda.elementwise.fused import can_fuse, pays_alone

_KERNELS = {
    "convolution.convolve": "convolve convolve_transposed convolve_filters",
    "convolution.pooling": "max_pool spread_chosen",
    "detection.roi_pooling": "pool_taps spread_taps bin_argmax",
    "elementwise.exact": "fmod floor_divide cast",
    "elementwise.fused": "fused fused_batch",
    "lambda_position": "lambda_position lambda_position_backward",
    "matmul.product": "matmul",
    "nn.normalization": "normalize normalize_backward",
    "nn.softmax": "softmax log_softmax softmax_loss softmax_loss_slope",
    "sequence.crf": "crf_cost crf_cost_backward",
    "sequence.recurrent": "recur",
    "sequence.segments": "copy_rows sum_rows segment_argmax",
    "sequence.viterbi": "viterbi best_paths",
    "tensor.extremes": "reduce_min extreme_position sorted_positions",
    "tensor.random": "uniform normal coin_flips",
    "tensor.rows": "spread_rows spread_slices",
}

# Nothing is hoisted, since other libraries may write to a GPU's tensors unnoticed.
CUDA = Backend(
    "graphcore_ops.cuda", _KERNELS, ("simplify", "fuse", "batch_updates", "place_values"), can_fuse, pays_alone
)
