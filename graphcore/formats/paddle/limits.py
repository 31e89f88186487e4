"""Limits on attributes that count things which a lowering builds one by one.

Reading a program lowers each op to find its shapes. Without these, a few bytes could ask for hours or gigabytes.
"""

from typing import Any

from graphcore.formats.paddle.tensors import MAX_LOD_LEVELS
from graphcore.formats.source import Damaged

_SMALL, _LARGE = 2**10, 2**20
# Each attribute's largest magnitude, in whichever op has it or else in the op type before the dot.
_LIMITS = {
    "level": MAX_LOD_LEVELS,
    **dict.fromkeys(["lrn.n", "num_layers", "sample_per_part", "sampling_ratio"], _SMALL),
    **dict.fromkeys(["pooled_height", "pooled_width", "transformed_height", "transformed_width"], _SMALL),
    **dict.fromkeys(["anchor_generator.stride", "diag_num", "neg_samples_num_list"], _LARGE),
}


def check_limits(op_type: str, attrs: dict[str, Any], outputs: dict[str, list[str]]) -> None:
    for name, attr in attrs.items():
        limit = _LIMITS.get(name, _LIMITS.get(f"{op_type}.{name}"))
        if name == "num" and op_type in ("split", "unstack"):
            limit = sum(map(len, outputs.values()))  # the file names each piece
        if limit is None:
            continue
        for number in attr if isinstance(attr, list) else [attr]:
            if abs(number) > limit:
                raise Damaged(f"attribute {name!r} of its op {op_type!r} is {number}, and the limit is {limit}")
