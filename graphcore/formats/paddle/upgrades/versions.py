"""Which Paddle wrote a program. Since 2.0, a file also counts the changes to each op type's meaning."""

from collections.abc import Collection
from typing import Any

from graphcore.formats.source import Damaged

_PADDLE_2, PADDLE_3, _PADDLE_4 = 2_000_000, 3_000_000, 4_000_000

# The op types that have changed, by the latest of their versions that the upgrades know.
_CHANGED = {
    1: """affine_grid arg_max arg_min argsort assign_value auc clip collect_fpn_proposals conv2d conv3d conv3d_transpose
        cudnn_lstm cumprod cumsum data_norm depthwise_conv2d depthwise_conv2d_transpose elementwise_add elementwise_div
        elementwise_floordiv elementwise_max elementwise_min elementwise_mod elementwise_mul elementwise_pow
        elementwise_sub equal expand_as_v2 flip gather gaussian_random generate_proposals_v2
        greater_equal greater_than grid_sampler
        hard_shrink instance_norm kldiv_loss leaky_relu less_equal less_than linspace lookup_table lookup_table_v2
        matmul matrix_nms max_pool2d_with_index max_pool3d_with_index mish not_equal
        p_norm pixel_shuffle print softmax_with_cross_entropy softplus trace
        round thresholded_relu truncated_gaussian_random unique unique_consecutive yolo_box""",
    2: "allclose conv2d_transpose distribute_fpn_proposals fill_constant generate_proposals roi_pool roll",
    3: "roi_align",
    4: "set_value",
}
_LATEST = {op_type: version for version, op_types in _CHANGED.items() for op_type in op_types.split()}


def is_paddle_2(message: Any) -> bool:
    """Or later. A build that is no release gives its version as 0."""
    return bool(message.version.version >= _PADDLE_2 or message.HasField("op_versions"))


def check_versions(message: Any, op_types: Collection[str]) -> None:
    if (version := message.version.version) >= _PADDLE_4:
        release = f"{version // 10**6}.{version // 1000 % 1000}"
        raise Damaged(f"Paddle {release} saved it, and only the ops of Paddle 1 to 3 are supported")
    for pair in message.op_versions.pairs:
        if pair.op_type in op_types and pair.version.version > _LATEST.get(pair.op_type, 0):
            raise Damaged(f"version {pair.version.version} of its op {pair.op_type!r} is not supported")
