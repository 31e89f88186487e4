"""The mean average precision of detections, on one batch or on all since a reset."""

from graphcore.optypes.detection.boxes import require_rank
from graphcore.optypes.registry import fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.detection.precision import judge_detections, mean_average_precision
from graphcore_ops.primitives.detection.suppression import best_in_groups
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.creation import constant, full
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, split, stop_gradient
from graphcore_runtime.computation import LoDValue


@fluid_op("detection_map")
def _detection_map(
    DetectRes: LoDValue,
    Label: LoDValue,
    HasState: Value | None = None,
    PosCount: Value | None = None,
    TruePos: LoDValue | None = None,
    FalsePos: LoDValue | None = None,
    *,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    evaluate_difficult: bool = True,
    ap_type: str = "integral",
) -> dict[str, Value | LoDValue]:
    """TruePos has a score and a 1 or 0 for each detection, class by class. FalsePos only says the opposite."""
    require(ap_type in ("integral", "11point"), f"there is no ap_version {ap_type!r}")
    require(class_num > 0, f"class_num must be positive, not {class_num}")
    require_rank(2, "[detections, 6]", DetectRes=DetectRes.value)
    require_rank(2, "[boxes, 5 or 6]", Label=Label.value)
    require_dtype("f", DetectRes.value, Label.value)
    earlier = None
    if HasState is not None and PosCount is not None and TruePos is not None:
        by_class = TruePos.lod[-1] if TruePos.lod else full((class_num + 1,), 0, INDEX)
        earlier = HasState, PosCount, stop_gradient(TruePos.value), by_class
    batch = [part for x in (DetectRes, Label) for part in (stop_gradient(x.value), offsets(x))]
    counts, verdicts, by_class = judge_detections(
        *batch, earlier, classes=class_num, threshold=overlap_threshold, count_difficult=evaluate_difficult
    )
    # Fluid counts class 0 whenever it has true boxes, and models without a background rely on that.
    skipped = background_label or -1
    scores, hits = map(flatten, split(verdicts, 1, (1, 1)))
    order, ranked = best_in_groups(scores, by_class)
    opposite = verdicts * constant([1, -1], verdicts.dtype) + constant([0, 1], verdicts.dtype)
    return {
        "MAP": mean_average_precision(
            counts, take_rows(hits, order), ranked, eleven_points=ap_type == "11point", skipped=skipped
        ),
        "AccumPosCount": expand_dims(cast(counts, INT32), 1),
        "AccumTruePos": LoDValue(verdicts, (by_class,)),
        "AccumFalsePos": LoDValue(opposite, (by_class,)),
    }
