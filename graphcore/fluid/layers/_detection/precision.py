"""The mean average precision of detections, as PASCAL VOC defines it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, initialize, no_gradient, require_variable
from graphcore.fluid.layers._elementwise.arithmetic import cast
from graphcore.fluid.layers._tensor.creation import fill_constant
from graphcore.fluid.layers._tensor.joining import concat
from graphcore.program import names
from graphcore.program.block import Block
from graphcore.program.program import Program, program_guard
from graphcore.program.variable import Variable

_STATES = ("PosCount", "TruePos", "FalsePos")


def detection_map(
    detect_res: Variable,
    label: Variable,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.3,
    evaluate_difficult: bool = True,
    has_state: Variable | None = None,
    input_states: Sequence[Variable] | None = None,
    out_states: Sequence[Variable] | None = None,
    ap_version: str = "integral",
) -> Variable:
    """The mean average precision, by "integral" or "11point", of detections such as `multiclass_nms` gives.

    A row of `label` is a class, perhaps a flag for difficult boxes, and a box. Boxes are shares of the image.
    If `has_state` is not zero, the three `input_states` that an earlier run left in `out_states` count too.
    """
    if class_num is None:
        raise fail("detection_map needs class_num")
    inputs = {"Label": label, "DetectRes": detect_res, "HasState": has_state}
    inputs |= zip(_STATES, input_states or (), strict=False)
    states: Sequence[Variable | int] = out_states or (1, 1, 1)
    outputs = {"MAP": 1, **{"Accum" + slot: state for slot, state in zip(_STATES, states, strict=True)}}
    attrs = {"class_num": class_num, "background_label": background_label, "overlap_threshold": overlap_threshold}
    attrs |= {"evaluate_difficult": evaluate_difficult}
    results = LayerCall("detection_map").multi_op("detection_map", inputs, outputs, ap_type=ap_version, **attrs)
    precision, *_ = map(no_gradient, results)
    return precision


class DetectionMAP:
    """`detection_map` of each batch, as `cur_map`, and of all batches since `reset`, as `accum_map`."""

    def __init__(
        self,
        input: Variable,
        gt_label: Variable,
        gt_box: Variable,
        gt_difficult: Variable | None = None,
        class_num: int | None = None,
        background_label: int = 0,
        overlap_threshold: float = 0.5,
        evaluate_difficult: bool = True,
        ap_version: str = "integral",
    ) -> None:
        require_variable("DetectionMAP", gt_box=gt_box)
        if class_num is None:
            raise fail("DetectionMAP needs class_num")
        self.helper = LayerCall("map_eval")
        flags = [] if gt_difficult is None else [gt_difficult]
        label = concat([*(cast(x, gt_box.dtype) for x in (gt_label, *flags)), gt_box], 1)
        arguments = (input, label, class_num, background_label, overlap_threshold, evaluate_difficult)
        self.cur_map = detection_map(*arguments, ap_version=ap_version)

        self._empty_shapes: dict[Variable, Sequence[int]] = {}
        self.states = [self._state("accum_pos_count", "int32", [class_num, 1])]
        self.states += [self._state(f"accum_{kind}_pos", gt_box.dtype, [-1, 2]) for kind in ("true", "false")]
        self.has_state = self._state("has_state", "int32", [1])
        self.accum_map = detection_map(*arguments, self.has_state, self.states, self.states, ap_version)
        fill_constant([1], "int32", 1, out=self.has_state)

    def _state(self, suffix: str, dtype: Any, shape: Sequence[int]) -> Variable:
        name = f"{names.generate(self.helper.name)}_{suffix}"
        state = self.helper.program.global_block().create_var(name=name, dtype=dtype, shape=shape, persistable=True)
        self._empty_shapes[state] = np.maximum(shape, 0).tolist()
        initialize(state, lambda _, block: self._empty(state, block))
        return state

    def _empty(self, state: Variable, block: Block) -> None:
        with program_guard(block.program):
            twin = block.create_var(name=state.name, dtype=state.dtype, persistable=True)
            fill_constant(self._empty_shapes[state], state.dtype, 0, out=twin)

    def get_map_var(self) -> tuple[Variable, Variable]:
        return self.cur_map, self.accum_map

    def reset(self, executor: Any, reset_program: Program | None = None) -> None:
        """Forget the batches so far."""
        program = Program() if reset_program is None else reset_program
        for state in self._empty_shapes:
            self._empty(state, program.global_block())
        executor.run(program)
