"""Each row of the table of primitives, exported once and run in ONNX Runtime at several sizes."""

import contextlib
import importlib
import inspect
import io
from pathlib import Path

import numpy as np
import pytest
from support.onnx_runtime import open_session
from table import CASES, Draw

from graphcore.formats.onnx.model import Model
from graphcore.formats.onnx.translation import RULES, simplified
from graphcore_ops.ir.graph import PRIMITIVES, Value
from graphcore_runtime.computation import Computation, Layout, LoDValue
from graphcore_runtime.execute.plan import Plan
from graphcore_runtime.places import CPUPlace
from graphcore_runtime.state.scope import Scope

pytestmark = pytest.mark.cpu_only

for path in sorted(Path(__file__).parent.glob("cases_*.py")):
    importlib.import_module(path.stem)

# These have rules, but not for a seed.
SEEDED = {"uniform", "normal", "coin_flips"}


def arrays_for(case, n):
    """In single precision, since ONNX Runtime has few kernels for doubles."""
    return [a.astype("float32") if a.dtype.kind == "f" else a for a in case.inputs(Draw(), n)]


def exported(case, dynamic):
    """With `dynamic`, the sizes that grow with the batch are left to run time."""
    feeds = []
    for index, (a, b) in enumerate(zip(arrays_for(case, 3), arrays_for(case, 1 if dynamic else 3), strict=True)):
        shape = tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True))
        feeds.append((f"x{index}", Layout(shape, a.dtype, 0).placeholder()))
    built = case.build(*[x.value for _, x in feeds])
    computation = Computation(tuple(feeds), (), tuple(map(LoDValue, [built] if isinstance(built, Value) else built)))
    return computation, Model(computation, [f"y{index}" for index in range(len(computation.fetches))])


@pytest.mark.parametrize("dynamic", [True, False], ids=["dynamic", "static"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_primitive_gives_our_results_or_has_no_rule(case, dynamic):
    computation, model = exported(case, dynamic)
    if model.obstacles:
        assert case.name in SEEDED or any(need.startswith("the primitive") for _, need in model.obstacles)
        return
    file = io.BytesIO()
    model.write(lambda name: contextlib.nullcontext(file), "model.onnx", {})
    session, plan = open_session(file.getvalue()), Plan(computation, CPUPlace())
    for n in [3, 1, 2, 0][: 3 + case.empty if dynamic else 1]:
        feed = {f"x{index}": array for index, array in enumerate(arrays_for(case, n))}
        for got, (want, _) in zip(session.run(None, feed), plan.run(feed, Scope()), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True, err_msg=f"at size {n}")


def test_each_rule_takes_its_primitives_attributes():
    def attributes(function):
        return set(inspect.getfullargspec(function).kwonlyargs) - {"out"}

    simplified(Computation())  # which loads the rules
    assert [name for name, rule in RULES.items() if attributes(rule) != attributes(PRIMITIVES[name].function)] == []
