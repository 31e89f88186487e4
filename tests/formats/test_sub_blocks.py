"""Inference models with loops and branches, our own and those that PaddlePaddle 1.8.5 saved."""

from pathlib import Path

import pytest
from saved_by_fluid import control_flow
from support import PLACE

from graphcore import fluid
from graphcore.formats.paddle.schema import parse_message

FIXTURES = Path(control_flow.__file__).parent / "models"
every_model = pytest.mark.parametrize("model", control_flow.MODELS, ids=lambda model: model.__name__)


def input_slots(*folders):
    programs = [parse_message("Program", (folder / "__model__").read_bytes()) for folder in folders]
    ops = [op for program in programs for block in program.blocks for op in block.ops]
    return {(op.type, slot.name) for op in ops for slot in op.inputs}


@every_model
def test_fluids_models_give_fluids_results(model):
    control_flow.check(fluid, fluid.Executor(PLACE), model, str(FIXTURES / model.__name__))


@every_model
def test_our_models_come_back_and_have_only_fluids_slots(tmp_path, model):
    for action in (control_flow.save, control_flow.check):
        action(fluid, fluid.Executor(PLACE), model, str(tmp_path))
    theirs = input_slots(FIXTURES / model.__name__)
    assert {each for each in input_slots(tmp_path) if each[0] in dict(theirs)} <= theirs
