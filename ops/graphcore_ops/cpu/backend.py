"""The CPU's backend: all that the runtime may import from this package."""

from typing import Any

from graphcore_ops.backend import Backend
from graphcore_ops.cpu.elementwise.fused import can_fuse, pays_alone
from graphcore_ops.cpu.elementwise.fused import fused_in_place as fused_in_place
from graphcore_ops.cpu.native import cores as cores
from graphcore_ops.cpu.native import threads as threads

_KERNELS = {
    "convolution.convolve": "convolve convolve_transposed convolve_filters pack_filters convolve_packed",
    "convolution.pooling": "max_pool spread_chosen",
    "detection.suppression": "best_in_groups suppress_overlaps",
    "detection.assignment": "closest_truths sample_boxes draw_masks",
    "detection.roi_pooling": "pool_taps spread_taps bin_argmax",
    "elementwise.fused": "fused",
    "lambda_position.choice": "lambda_position lambda_position_backward",
    "matmul.product": "matmul_biased matmul",
    "nn.normalization": "normalize normalize_backward normalize_rows normalize_rows_backward",
    "nn.recommendation": "hash_rows tagged_rows tree_children distinct_choices",
    "nn.softmax": "softmax_loss softmax_loss_slope softmax log_softmax",
    "sequence.crf": "crf_cost crf_cost_backward",
    "sequence.ctc": "ctc_cost",
    "sequence.filters": "segment_softmax segment_softmax_backward step_windows lookahead lookahead_backward",
    "sequence.recurrent": "recur",
    "sequence.row_indices": "patch_rows",
    "sequence.scoring": "score_chunks edit_distances tally_scores curve_area",
    "sequence.segments": "copy_rows sum_rows merge_rows segment_argmax",
    "sequence.viterbi": "viterbi best_paths",
    "tensor.coin_flips": "coin_flips",
    "tensor.indexing": "validated pick_labelled place_labelled take_rows add_rows take_slices",
    "tensor.joining": "concatenate",
    "tensor.norms": "wide_dot",
    "tensor.random": "uniform normal",
    "tensor.reduction": "reduce_sum sum_to",
    "tensor.row_descent": "add_to_rows",
    "tensor.rows": "spread_rows spread_slices distinct",
    "tensor.runs": "take_runs spread_runs",
    "tensor.scan": "running_sum product_before",
    "tensor.searching": "trace_beams sorted_positions first_appearances shuffled_positions",
}


def _panel_width(*group: Any) -> int:
    from graphcore_ops.cpu.convolution.convolve import panel_width  # which loads Numba

    return panel_width(*group)


def replay_classes() -> tuple[Any, Any, Any]:
    from graphcore_ops.cpu.native import recorder, tape  # which load Numba

    return recorder.Recorder, recorder.Unrecordable, tape.Tape


CPU = Backend(
    "graphcore_ops.cpu",
    _KERNELS,
    ("simplify", "fold_epilogues", "hoist", "fuse"),
    can_fuse,
    pays_alone,
    _panel_width,
    fuses_in_place=True,
    compiles_regions=True,
)
