"""Upgrades of detection. Where Fluid had a LoD, Paddle 2 has a vector that counts each image's boxes."""

from graphcore.formats.paddle.upgrades.stated import StatedOp, upgrade


def _counts_as_lod(op: StatedOp, slot: str) -> None:
    if "RoisNum" in op.inputs:
        op.before("RoisNum", "cumsum")
        op.before("RoisNum", "pad", paddings=[1, 0])
        op.inputs[slot] = op.computed("lod_reset", {"X": op.inputs[slot], "Y": op.inputs.pop("RoisNum")})


@upgrade("yolo_box")
def _yolo_box(op: StatedOp) -> None:
    op.attrs["is_square"] = False


@upgrade("roi_align", "roi_pool", "psroi_pool")
def _roi_pooling(op: StatedOp) -> None:
    _counts_as_lod(op, "ROIs")


@upgrade("distribute_fpn_proposals")
def _distribute(op: StatedOp) -> None:
    _counts_as_lod(op, "FpnRois")


@upgrade("multiclass_nms3")
def _multiclass_nms(op: StatedOp) -> None:
    _counts_as_lod(op, "BBoxes")
    op.rename("multiclass_nms2", NmsRoisNum="RoisNum")


@upgrade("generate_proposals_v2")
def _generate_proposals(op: StatedOp) -> None:
    """It is told only each image's size, and not the factor by which that was scaled."""
    op.before("ImShape", "pad", paddings=[0, 0, 0, 1], pad_value=1.0)
    op.rename("generate_proposals", ImShape="ImInfo")
    _proposals(op)


@upgrade("generate_proposals")
def _proposals(op: StatedOp) -> None:
    op.attrs |= {"never_empty": True, "stable": False}


@upgrade("matrix_nms")
def _matrix_nms(op: StatedOp) -> None:
    op.attrs["stable"] = False
