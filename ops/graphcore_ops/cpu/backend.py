"""The CPU's backend: all that the runtime may import from this package.

Its modules are imported only when a plan needs them, so that `import graphcore.fluid` does not load LLVM.
"""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

from graphcore_ops.backend import Backend
from graphcore_ops.cpu.elementwise.fusable import can_fuse
from graphcore_ops.cpu.tables import cores as cores
from graphcore_ops.interrupts import signals_deferred

_KERNELS = {
    "convolution.convolve": """
        convolve_last convolve_then_depthwise convolve_transposed_last convolve_filters_last pack_filters
    """,
    "convolution.layout": "rotate_axes",
    "convolution.pooling": "max_pool_last spread_chosen_last",
    "convolution.resampling": "resample resample_last",
    "detection.assignment": "closest_truths sample_boxes draw_masks",
    "detection.matching": "match_greedily assigned_rows",
    "detection.precision": "judge_detections mean_average_precision",
    "detection.suppression": "rank_groups thin_groups score_decay merge_neighbours",
    "detection.roi_pooling": "pool_taps spread_taps bin_argmax",
    "elementwise.fused": "fused",
    "lambda_position.choice": "lambda_position lambda_position_backward",
    "matmul.attention": "attend",
    "matmul.packing": "pack_matrix",
    "matmul.product": "matmul_biased matmul",
    "nn.moments": "channel_moments channel_sums sum_pixels",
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
    "tensor.extremes": "extreme_position",
    "tensor.indexing": "validated pick_labelled place_labelled take_rows add_rows take_slices",
    "tensor.joining": "concatenate",
    "tensor.norms": "wide_dot",
    "tensor.random": "uniform",
    "tensor.reduction": "reduce_sum sum_to",
    "tensor.row_descent": "add_to_rows ticket_for",
    "tensor.rows": "spread_rows spread_slices distinct",
    "tensor.runs": "take_runs spread_runs",
    "tensor.scan": "running_sum product_before",
    "tensor.searching": "trace_beams sorted_positions first_appearances shuffled_positions",
    "tensor.unstable_sorting": "unstable_positions unstable_best_in_groups",
}

# These have the sizes of their results from their operands' shapes, and touch data only through `xp.launch`.
_IN_TABLES = """
    assigned_rows match_greedily mean_average_precision merge_neighbours rank_groups score_decay thin_groups
    closest_truths draw_masks curve_area step_windows tally_scores
    add_rows add_to_rows best_paths broadcast_to concatenate crf_cost crf_cost_backward embed expect_shape fused
    copy_rows merge_rows segment_argmax sum_rows product_before running_sum
    lambda_position lambda_position_backward
    log_softmax matmul matmul_biased pack_matrix pick_labelled place_labelled recur reduce_sum reshape softmax
    softmax_loss
    softmax_loss_slope spread_rows spread_runs spread_slices sum_to take_rows take_runs take_slices ticket_for transpose
    validated viterbi wide_dot window
    channel_moments channel_sums convolve_filters_last convolve_last convolve_transposed_last max_pool_last normalize
    extreme_position attend convolve_then_depthwise resample resample_last
    normalize_backward normalize_rows normalize_rows_backward pack_filters rotate_axes spread_chosen_last sum_pixels
"""


def _lazy(module: str, name: str) -> Callable[..., Any]:
    @functools.cache
    @signals_deferred()  # an import that is cut short cannot be repeated
    def function() -> Any:
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)

    return lambda *arguments, **keywords: function()(*arguments, **keywords)


launch = _lazy("tables.launching", "launch")

_FOR_STARTUP = Backend(
    "graphcore_ops.cpu",
    {module: names for module, names in _KERNELS.items() if module not in ("tensor.random", "tensor.reduction")},
    ("simplify",),
    can_fuse,
    pays_alone=lambda node: True,
)
CPU = dataclasses.replace(
    _FOR_STARTUP,
    kernels=_KERNELS,
    passes=(
        "simplify",
        "fuse_attention",
        "fold_scales",
        "put_channels_last",
        "pack_weights",
        "attach_epilogues",
        "chain_convolutions",
        "hoist",
        "fuse",
    ),
    packed_length=_lazy("convolution.convolve", "packed_length"),
    panel_width=_lazy("sequence.recurrent", "panel_width"),
    in_tables=frozenset(_IN_TABLES.split()),
    writes_into=frozenset({"convolve_last", "convolve_then_depthwise", "resample_last"}),
    table_builder=_lazy("tables.builder", "TableBuilder"),
    link=_lazy("tables.table", "link"),
    writable_cache=_lazy("native.cache", "writable_folder"),
    for_startup=_FOR_STARTUP,
)
