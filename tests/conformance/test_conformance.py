"""Each case gives the values that PaddlePaddle 1.8.5 gave. `run.py --record` records new cases."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from probe import CASES, Probe
from run import compare, evaluate
from support import PLACE

from graphcore import fluid

HERE = Path(__file__).parent
Probe.chosen_place = PLACE

# Results that differ from Fluid's on purpose.
DELIBERATE = {"core_tensor.fluid_data_checks_the_feed": {"other dtype": np.array(True)}}  # float64 feeds are converted
# Cases with an argument that Fluid ignores, as we do only for weights that it trained.
WITH_QUIRKS = {"seq_rnn.gru_unit_relu_without_bias"}

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(HERE / "cases")
    for path in sorted((HERE / "cases").glob("*.py")):
        importlib.import_module(path.stem)


@pytest.mark.parametrize("name", CASES)
def test_matches_paddle(name, request):
    if name in WITH_QUIRKS:
        request.getfixturevalue("trained_by")("fluid")
    with np.load(HERE / "expected" / f"{name}.npz") as recorded:
        compare(evaluate(fluid, name), dict(recorded) | DELIBERATE.get(name, {}), *CASES[name][1:])
