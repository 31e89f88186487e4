"""The parts of Fluid that are left out. They can be imported, and using one names the nearest thing that is here."""

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Collection, Sequence
from types import ModuleType
from typing import NamedTuple

from graphcore.errors import suggestion
from graphcore.fluid.compat.refused import Refused, refused


class Gap(NamedTuple):
    subject: str
    instead: str
    # For each module, the names in it. A name that is a module covers all that is in it.
    names: dict[str, str]
    # False for names that Fluid 1.8.5 lacks too. Programs ask `hasattr` about those, so they stay missing.
    importable: bool = True


_EAGER_LAYERS = (
    "BCELoss BatchNorm BilinearTensorProduct Conv2D Conv2DTranspose Conv3D Conv3DTranspose Dropout Embedding GRUUnit"
    " GroupNorm InstanceNorm L1Loss LayerNorm Linear MSELoss NCE NLLLoss PRelu Pool2D SpectralNorm TreeConv"
)

GAPS = [
    Gap(
        "dygraph mode",
        "build a Program with fluid.layers, and run it with fluid.Executor",
        {
            "fluid": "dygraph_utils enable_dygraph enable_imperative load_dygraph save_dygraph ComplexVariable "
            + _EAGER_LAYERS,
            "fluid.dygraph": "BackwardStrategy CosineDecay DataParallel ExponentialDecay InverseTimeDecay LambdaDecay"
            " LearningRateDecay LinearLrWarmup MultiStepDecay NaturalExpDecay NoamDecay PiecewiseDecay PolynomialDecay"
            " ProgramTranslator ReduceLROnPlateau StaticModelRunner StepDecay TracedLayer Tracer backward_strategy"
            " dygraph_to_static enable_dygraph enable_imperative grad guard layer_object_helper load_dygraph"
            " parallel_helper prepare_context save_dygraph static_runner to_variable tracer " + _EAGER_LAYERS,
            "fluid.core": "BackwardStrategy ParallelStrategy VarBase ops",
            "fluid.framework": "ComplexVariable ParamBase _dygraph_guard _varbase_creator",
            "fluid.io": "BatchSampler Dataset",
            "paddle": "complex",
            "paddle.incubate": "hapi",
        },
    ),
    Gap(
        "the API of Paddle 2",
        "load a saved model with paddle.inference, or build a Program with fluid.layers",
        {
            "paddle": "Model Tensor amp disable_static distribution io jit load nn no_grad optimizer save to_tensor"
            " vision",
            "paddle.static": "InputSpec amp data nn",
        },
        importable=False,
    ),
    Gap(
        "slim and its passes over graphs",
        "train in float32, and shrink the exported model with another tool",
        {
            "fluid.contrib": "Compressor QuantizeTranspiler quantize slim",
            "fluid.core": "Graph Node Pass PassBuilder get_pass",
            "fluid.framework": "IrGraph IrNode IrOpNode IrVarNode",
        },
    ),
    Gap("mixed precision", "train in float32, with the optimizer as it is", {"fluid.contrib": "mixed_precision"}),
    Gap(
        "predictors of lower precision, or on other accelerators",
        "run the model as it was saved, on the CPU or with enable_use_gpu",
        {"paddle.inference": "XpuConfig convert_to_mixed_precision"},
    ),
    Gap(
        "the profiler's binary files",
        "read the table or the trace that fluid.profiler writes",
        {"fluid.proto": "profiler"},
    ),
    Gap(
        "parameter servers",
        "train on several processes with fluid.incubate.fleet.collective or fluid.distributed",
        {
            "fluid": "DistributeTranspiler DistributeTranspilerConfig communicator distribute_lookup_table fleet",
            "fluid.incubate.fleet": "parameter_server utils",
            "fluid.incubate.fleet.base": "fleet_base mode",
            "fluid.incubate.fleet.base.role_maker": "GeneralRoleMaker MPIRoleMaker MPISymetricRoleMaker"
            " UserDefinedRoleMaker",
            "fluid.incubate.fleet.collective": "CollectiveOpBasedOptimizer DistFCConfig LambConfig",
            "fluid.dataset": "BoxPSDataset FileInstantDataset",
            "fluid.layers": "collective",
            "fluid.transpiler": "DistributeTranspiler DistributeTranspilerConfig HashName RoundRobin collective details"
            " distribute_transpiler geo_sgd_transpiler ps_dispatcher",
            "paddle": "incubate",
            "paddle.distributed": "cloud_utils fs_wrapper launch_ps utils",
        },
    ),
    Gap(
        "the descriptions of trainers and feeds, and loaders of indexed datasets",
        "read files with fluid.DatasetFactory, or feed batches with fluid.io.DataLoader.from_generator",
        {
            "fluid": "DataFeedDesc data_feed_desc dataloader device_worker trainer_desc trainer_factory",
            "fluid.io": "default_collate_fn",
            "fluid.reader": "default_collate_fn",
        },
    ),
    Gap(
        "contrib's text-matching and fused layers, its decoder and its other tools",
        "build them from fluid.layers",
        dict.fromkeys(
            ["fluid.contrib", "fluid.contrib.layers"],
            "match_matrix_tensor rank_attention search_pyramid_hash sequence_topk_avg_pooling tree_conv var_conv_2d"
            " fused_elemwise_activation decoder BeamSearchDecoder InitState StateCell TrainingDecoder"
            " model_stat op_freq_statistic op_frequence utils HDFSClient multi_download multi_upload",
        ),
    ),
    Gap(
        "ops written in C++",
        "add an op with graphcore.extend",
        {
            "fluid": "load_op_library op",
            "fluid.core": "Operator load_op_library",
            "fluid.framework": "load_op_library",
            "paddle": "sysconfig",
        },
    ),
    Gap(
        "other accelerators",
        "use fluid.CPUPlace or fluid.CUDAPlace",
        {"fluid": "XPUPlace", "fluid.core": "XPUPlace", "paddle": "CustomPlace IPUPlace XPUPlace"},
        importable=False,
    ),
]

_guarded: dict[str, ModuleType] = {}


def find_gap(module: str, name: str) -> Gap | None:
    """Why `module.name` is left out, if it is, by itself or with a module around it. Paths start at fluid or paddle."""
    while module:
        if gap := next((gap for gap in GAPS if name in gap.names.get(module, "").split()), None):
            return gap
        module, _, name = module.rpartition(".")
    return None


def _fluid_path(module: ModuleType) -> str:
    return re.sub(r"\.(compat|internals|io|optimizer)(?=\.)", "", module.__name__.removeprefix("graphcore."))


def _explain(module: ModuleType, name: str) -> str:
    path = _fluid_path(module)
    if gap := find_gap(path, name):
        return f"{path}.{name} is not supported: {_reason(gap)}"
    hint = suggestion(name.lstrip("_"), [each for each in vars(module) if not each.startswith("_")])
    if name.startswith("_"):
        return f"{path}.{name} is not supported: graphcore leaves out this private name of Fluid's{hint}"
    return f"{path} has no {name!r} in graphcore{hint}"


def _reason(gap: Gap) -> str:
    return f"graphcore leaves out {gap.subject}. Instead, {gap.instead}."


@functools.cache
def _stand_in(path: str, name: str) -> Refused | None:
    gap = find_gap(path, name)
    return refused(f"{path}.{name}", _reason(gap)) if gap and gap.importable else None


class _LastResort(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes an empty module for each that is left out, and explains any other that is not found.

    `from module import name` drops an AttributeError's text, but then tries the name as a submodule.
    """

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        parent, _, name = fullname.rpartition(".")
        if parent not in _guarded:
            return None
        if not _stand_in(_fluid_path(_guarded[parent]), name):
            raise ModuleNotFoundError(_explain(_guarded[parent], name))  # with a `name`, it would be dropped too
        return importlib.util.spec_from_loader(fullname, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        parent, _, name = module.__name__.rpartition(".")
        module.__doc__ = _stand_in(_fluid_path(_guarded[parent]), name).__doc__
        explain_missing_names(module)


def explain_missing_names(module: ModuleType, path: str | None = None, lazy: Collection[str] = ()) -> None:
    """Have the module stand in for the names that it leaves out, and say why it lacks any other.

    The `lazy` submodules are imported when they are first asked for.
    """

    def missing(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name, name=name)
        if name in lazy:
            return importlib.import_module(f"{path or module.__name__}.{name}")
        if stand_in := _stand_in(_fluid_path(module), name):
            return stand_in
        raise AttributeError(_explain(module, name), name=name)

    vars(module).setdefault("__getattr__", missing)
    vars(module).setdefault("__path__", [])
    _guarded[path or module.__name__] = module


sys.meta_path.append(_LastResort())
