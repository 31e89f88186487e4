"""The parts of Fluid that are left out. Asking for one says so, and names the nearest thing that is here."""

import importlib.abc
import re
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from graphcore.errors import suggestion


class Gap(NamedTuple):
    subject: str
    instead: str
    # For each module, the names in it.
    names: dict[str, str]


GAPS = [
    Gap(
        "dygraph mode",
        "build a Program with fluid.layers, and run it with fluid.Executor",
        {
            "fluid": "dygraph dygraph_utils enable_dygraph disable_dygraph enable_imperative disable_imperative"
            " load_dygraph save_dygraph ComplexVariable Layer BCELoss BatchNorm BilinearTensorProduct Conv2D"
            " Conv2DTranspose Conv3D Conv3DTranspose Dropout Embedding GRUUnit GroupNorm InstanceNorm L1Loss LayerNorm"
            " Linear MSELoss NCE NLLLoss PRelu Pool2D SpectralNorm TreeConv",
            "fluid.framework": "ComplexVariable",
            "paddle": "complex disable_static nn optimizer to_tensor",
        },
    ),
    Gap(
        "parameter servers and fleet",
        "train on several processes with fluid.distributed",
        {
            "fluid": "DistributeTranspiler DistributeTranspilerConfig communicator distribute_lookup_table fleet"
            " incubate transpiler",
            "fluid.layers": "collective",
            "paddle": "distributed incubate",
        },
    ),
    Gap(
        "the layers for click-through models on parameter servers",
        "normalize with fluid.layers.batch_norm, select rows with fluid.layers.gather, and hash ids in the reader",
        {"fluid.layers": "continuous_value_model data_norm filter_by_instag hash"},
    ),
    Gap(
        "the Dataset API",
        "feed batches with fluid.io.DataLoader.from_generator",
        {
            "fluid": "DataFeedDesc DatasetFactory InMemoryDataset QueueDataset data_feed_desc data_generator dataloader"
            " dataset device_worker trainer_desc trainer_factory",
            "fluid.io": "default_collate_fn",
            "fluid.reader": "default_collate_fn",
        },
    ),
    Gap("Paddle's downloadable data sets", "write a reader that yields your own samples", {"paddle": "dataset"}),
    Gap("contrib", "use fluid.layers, such as lstm, LSTMCell, GRUCell and index_sample", {"fluid": "contrib"}),
    Gap(
        "the detection family",
        "do the box arithmetic in NumPy with fluid.layers.py_func, and read regions with fluid.layers.grid_sampler",
        {
            "fluid.layers": "detection anchor_generator bipartite_match box_clip box_coder box_decoder_and_assign"
            " collect_fpn_proposals deformable_roi_pooling density_prior_box detection_output distribute_fpn_proposals"
            " generate_mask_labels generate_proposal_labels generate_proposals iou_similarity locality_aware_nms"
            " matrix_nms multi_box_head multiclass_nms polygon_box_transform prior_box prroi_pool psroi_pool"
            " retinanet_detection_output retinanet_target_assign roi_align roi_perspective_transform roi_pool"
            " roi_pool_3d rpn_target_assign ssd_loss target_assign yolo_box yolov3_loss",
            "fluid.metrics": "DetectionMAP",
            "fluid.evaluator": "DetectionMAP",
        },
    ),
    Gap(
        "the SelectedRows type",
        "use a sparse gradient as the ordinary tensor that it is here",
        {"fluid.layers": "get_tensor_from_selected_rows merge_selected_rows"},
    ),
    Gap("ops that read files", "load variables with fluid.io.load_vars", {"fluid.layers": "load"}),
    Gap("greedy focus masks", "compute the mask with fluid.layers.py_func", {"fluid.layers": "similarity_focus"}),
    Gap(
        "ops written in C++",
        "add an op with graphcore.extend",
        {"fluid": "load_op_library", "fluid.framework": "load_op_library"},
    ),
    Gap("other accelerators", "use fluid.CPUPlace or fluid.CUDAPlace", {"fluid": "XPUPlace", "fluid.core": "XPUPlace"}),
]

_guarded: dict[str, ModuleType] = {}


def find_gap(module: str, name: str) -> Gap | None:
    return next((gap for gap in GAPS if name in gap.names.get(module, "").split()), None)


def _explain(module: ModuleType, name: str) -> str:
    path = re.sub(r"\.(compat|io|optimizer)(?=\.)", "", module.__name__.removeprefix("graphcore."))  # as Fluid has it
    if gap := find_gap(path, name):
        return f"{path}.{name} is not supported: graphcore leaves out {gap.subject}. Instead, {gap.instead}."
    hint = suggestion(name.lstrip("_"), [each for each in vars(module) if not each.startswith("_")])
    if name.startswith("_"):
        return f"{path}.{name} is not supported: graphcore leaves out Fluid's private names{hint}"
    return f"{path} has no {name!r} in graphcore{hint}"


class _LastResort(importlib.abc.MetaPathFinder):
    """`from module import name` drops an AttributeError's text, but then tries the name as a submodule."""

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        parent, _, name = fullname.rpartition(".")
        if parent in _guarded:
            raise ModuleNotFoundError(_explain(_guarded[parent], name))  # with a `name`, it would be dropped too


def explain_missing_names(module: ModuleType, path: str | None = None) -> None:
    """Have the module say why it lacks a name, whether that is asked for as an attribute or in an import."""

    def missing(name: str) -> None:
        raise AttributeError(name if name.startswith("__") else _explain(module, name), name=name)

    vars(module)["__getattr__"] = missing
    vars(module).setdefault("__path__", [])
    _guarded[path or module.__name__] = module


sys.meta_path.append(_LastResort())
