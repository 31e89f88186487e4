"""Gradient clipping. The gradient of an embedding stays a few rows throughout."""

import collections
from collections.abc import Callable, Hashable, Iterable, Mapping

from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.backward import Named
from graphcore.fluid.layers._elementwise.arithmetic import sums
from graphcore.fluid.layers._tensor.creation import fill_constant
from graphcore.hyperparameters import number, positive
from graphcore.program.block import Block
from graphcore.program.operator import Role
from graphcore.program.program import Program, default_main_program
from graphcore.program.variable import Parameter, Variable

__all__ = [
    "ErrorClipByValue",
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]

Pairs = list[tuple[Variable, Variable]]
Filter = Callable[[Variable], bool]


class GradientClipBase:
    """Called on (parameter, gradient) pairs, clips the gradients of the parameters that `need_clip` accepts."""

    def __init__(self, need_clip: Filter | None = None) -> None:
        if need_clip is not None and not callable(need_clip):
            raise wrong_type(f"need_clip must be a function from a parameter to a bool, not {need_clip!r}")
        self._need_clip = need_clip

    def __call__(self, params_grads: Iterable[tuple[Variable, Variable]]) -> Pairs:
        return _clip_each(params_grads, lambda _: self)

    def _group(self) -> Hashable:
        """Gradients are clipped together if their clips give the same answer here."""
        return self

    def _clip(self, gradients: list[Variable]) -> list[Variable]:
        raise NotImplementedError


def _clip_each(
    params_grads: Iterable[tuple[Variable, Variable]], clip_of: Callable[[Variable], GradientClipBase | None]
) -> Pairs:
    pairs = [(param, grad) for param, grad in params_grads if grad is not None]
    groups: dict[Hashable, dict[int, GradientClipBase]] = collections.defaultdict(dict)
    for index, (param, _) in enumerate(pairs):
        if (clip := clip_of(param)) and (clip._need_clip is None or clip._need_clip(param)):
            groups[clip._group()][index] = clip
    for name, members in groups.items():
        if len(norms := {getattr(clip, "clip_norm", 0) for clip in members.values()}) > 1:
            raise fail(f"the parameters of clipping group {name!r} need one clip_norm, not {sorted(norms)}")
    with default_main_program().role_guard(Role.OPTIMIZE):
        for members in groups.values():
            clipped = members[min(members)]._clip([pairs[index][1] for index in members])
            for index, grad in zip(members, clipped, strict=True):
                pairs[index] = (pairs[index][0], grad)
    return pairs


def _bounds(min: float | None, max: float) -> tuple[float, float]:
    low = -positive("max", max) if min is None else number("min", min)
    return low, number("max", max, low)


class GradientClipByValue(GradientClipBase):
    """Limits each element to the range from `min`, by default `-max`, to `max`."""

    def __init__(self, max: float, min: float | None = None, need_clip: Filter | None = None) -> None:
        super().__init__(need_clip)
        self.min, self.max = _bounds(min, max)

    def _clip(self, gradients: list[Variable]) -> list[Variable]:
        return [LayerCall("clip").op("clip", {"X": grad}, min=self.min, max=self.max) for grad in gradients]


def _limit_norm(gradients: list[Variable], clip_norm: float) -> list[Variable]:
    """Scale all by `clip_norm / max(norm, clip_norm)`, where the norm is that of all their elements."""
    layer = LayerCall("clip_by_norm")
    dtype = max(grad.layout.dtype for grad in gradients)
    squares = [layer.op("squared_l2_norm", {"X": grad}) for grad in gradients]
    norm = layer.op("sqrt", {"X": sums([s if s.layout.dtype == dtype else s.astype(dtype) for s in squares])})
    limit = fill_constant([1], dtype, clip_norm)
    factor = 1 / layer.op("elementwise_max", {"X": norm / limit, "Y": fill_constant([1], dtype, 1)})
    return [grad * factor for grad in gradients]


class GradientClipByNorm(GradientClipBase):
    """Scales down each gradient whose L2 norm is above `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: Filter | None = None) -> None:
        super().__init__(need_clip)
        self.clip_norm = positive("clip_norm", clip_norm)

    def _clip(self, gradients: list[Variable]) -> list[Variable]:
        return [_limit_norm([grad], self.clip_norm)[0] for grad in gradients]


class GradientClipByGlobalNorm(GradientClipBase):
    """Scales down all gradients by one factor, if their joint L2 norm is above `clip_norm`.

    Under `set_gradient_clip`, each `group_name` has a norm of its own.
    """

    def __init__(self, clip_norm: float, group_name: str = "default_group", need_clip: Filter | None = None) -> None:
        super().__init__(need_clip)
        self.clip_norm, self.group_name = positive("clip_norm", clip_norm), group_name

    def _group(self) -> Hashable:
        return self.group_name

    def _clip(self, gradients: list[Variable]) -> list[Variable]:
        return _limit_norm(gradients, self.clip_norm)


def require_clip(what: str, given: object) -> None:
    if not isinstance(given, GradientClipBase):
        raise wrong_type(f"{what} must be a clip such as GradientClipByGlobalNorm(1.0), not {given!r}")


def set_gradient_clip(
    clip: GradientClipBase, param_list: Iterable[Named] | None = None, program: Program | None = None
) -> None:
    """Have later calls of `minimize` clip these parameters' gradients: by default, all that exist now.

    An optimizer's own `grad_clip` wins over this.
    """
    require_clip("clip", clip)
    block = (program or default_main_program()).global_block()
    given = block.all_parameters() if param_list is None else param_list
    parameters = [block.var(each) if isinstance(each, str) else each for each in given]
    if others := [each for each in parameters if not isinstance(each, Parameter)]:
        raise wrong_type(f"param_list holds parameters or their names, not {others[0]!r}")
    for parameter in parameters:
        vars(parameter)["gradient_clip_attr"] = clip


def _chosen_clip(param: Variable) -> GradientClipBase | None:
    return getattr(param, "gradient_clip_attr", None)


def append_gradient_clip_ops(param_grads: Iterable[tuple[Variable, Variable]]) -> Pairs:
    """The pairs with each gradient clipped as `set_gradient_clip` said."""
    return _clip_each(param_grads, _chosen_clip)


class ErrorClipByValue:
    """As a variable's `error_clip`, has `minimize` limit the gradient that flows back through that variable."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.min, self.max = _bounds(min, max)

    def _append_clip_op(self, block: Block, grad_name: str) -> None:
        block.append_op("clip", {"X": grad_name}, {"Out": grad_name}, {"min": self.min, "max": self.max})


BaseErrorClipAttr = ErrorClipByValue


def error_clip_callback(block: Block, context: Mapping[str, str]) -> None:
    """For `append_backward`: apply the `error_clip` of each variable whose gradient the latest op gave."""
    op = block.ops[-1]
    for name in filter(context.__contains__, op.output_arg_names):
        if (clip := block.var(context[name]).error_clip) is not None:
            if not isinstance(clip, ErrorClipByValue):
                raise wrong_type(f"the error_clip of {context[name]!r} must be an ErrorClipByValue, not {clip!r}")
            clip._append_clip_op(block, name)


ClipByValue = GradientClipByValue
ClipByNorm = GradientClipByNorm
ClipByGlobalNorm = GradientClipByGlobalNorm
