"""Every primitive gets the same checks, from its rows in the table."""

import dataclasses
import importlib
import pkgutil
from pathlib import Path

import numpy as np
import pytest
from support import PLACE, assert_slopes
from table import CASES, Draw

from graphcore_ops import primitives
from graphcore_ops.ir.autodiff import backpropagate, is_differentiable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import PRIMITIVES, Value, ancestors
from graphcore_ops.primitives.elementwise.basic import sin
from graphcore_ops.primitives.tensor.creation import from_sizes, full
from graphcore_ops.primitives.tensor.reduction import all_axes, reduce_sum
from graphcore_ops.primitives.tensor.shaping import reshape
from graphcore_runtime.computation import Computation, Layout, LoDValue
from graphcore_runtime.execute.plan import Plan
from graphcore_runtime.passes.simplify import expand
from graphcore_runtime.places import CPUPlace, to_host
from graphcore_runtime.state.scope import Scope

for path in sorted(Path(__file__).parent.glob("cases_*.py")):
    importlib.import_module(path.stem)

every_case = pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])


class PortablePlace(CPUPlace):
    """A device with no tuned kernels, so that the `xp` kernels and the composites' definitions run."""

    backend = dataclasses.replace(
        CPUPlace.backend, kernels={}, passes=("simplify",), table_builder=None, for_startup=None
    )


def placeholders(arrays, known=True):
    """With `known` false, first dimensions are left to run time."""
    shapes = [array.shape if known or not array.ndim else (None, *array.shape[1:]) for array in arrays]
    return [Layout(shape, array.dtype, 0).placeholder().value for shape, array in zip(shapes, arrays, strict=True)]


def compiled(inputs, outputs, place=PLACE, **options):
    feeds = tuple((str(index), LoDValue(value)) for index, value in enumerate(inputs))
    plan = Plan(Computation(feeds, (), tuple(map(LoDValue, outputs)), ()), place, **options)

    def run(arrays):
        results = plan.run({str(index): np.asarray(array) for index, array in enumerate(arrays)}, Scope())
        return [np.asarray(to_host(array)) for array, _ in results]

    return run


def outputs_of(case, inputs):
    built = case.build(*inputs)
    return [built] if isinstance(built, Value) else list(built)


def total(values):
    return sum(reshape(reduce_sum(sin(0.5 * v + 0.25), all_axes(v)), ()) for v in values if is_differentiable(v))


def gradients_of(loss, inputs):
    return backpropagate([(loss, full((), 1, loss.dtype))], [x for x in inputs if is_differentiable(x)])


def with_gradients(case, inputs):
    outputs = outputs_of(case, inputs)
    if case.order and any(map(is_differentiable, outputs)):
        outputs += gradients_of(total(outputs), inputs).values()
    return outputs


def assert_all_close(actual, expected, tolerance=1e-10):
    for got, want in zip(actual, expected, strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(
            got, want, rtol=tolerance, atol=tolerance * max(1, np.abs(want[np.isfinite(want)]).max(initial=0))
        )


def test_the_table_covers_every_primitive():
    for module in pkgutil.walk_packages(primitives.__path__, "graphcore_ops.primitives."):
        importlib.import_module(module.name)
    covered = set()
    for case in CASES:
        inputs = placeholders(case.inputs(Draw(), 3), known=False)
        nodes = ancestors(with_gradients(case, inputs))
        nodes += [x.node for node in nodes if node.primitive.name == "loop" for x in node.args[0].parameters]
        covered |= {node.primitive.name for node in nodes}
    built_in = {name for name, each in PRIMITIVES.items() if each.function.__module__.startswith("graphcore")}
    # Only passes build these.
    assert built_in - covered == {
        "fused",
        "fused_batch",
        "upload",
        "download",
        "all_reduce",
        "refuse_any",
        "cached_results",
        "run_region",
        "attend",
        "pack_matrix",
        *[name for name in built_in if PRIMITIVES[name].function.__module__.endswith("channels_last")],
    }


@every_case
@pytest.mark.parametrize("known", [True, False], ids=["static", "dynamic"])
def test_shape_rules_agree_with_kernels(case, known):
    """Also on an empty batch, and for everything that the gradient is made of."""
    for n in (3, 0) if case.empty else (3,):
        arrays = case.inputs(Draw(), n)
        inputs = placeholders(arrays, known)
        values = [v for node in ancestors(with_gradients(case, inputs)) for v in node.outputs if type(v) is Value]
        results = compiled(inputs, values + [from_sizes(v.shape, INDEX) for v in values], passes=[expand])(arrays)
        for value, array, shape in zip(values, results, results[len(values) :], strict=False):
            assert (array.dtype, list(array.shape)) == (value.dtype, shape.tolist()), value.node.primitive


@every_case
def test_layout_and_optimisation_change_nothing(case):
    arrays = case.inputs(Draw(), 3)
    scattered = [
        np.asfortranarray(np.stack([a, a], -1))[..., 0] if a.ndim > 1 else np.stack([a, a], -1)[..., 0] for a in arrays
    ]
    for array in scattered:
        array.flags.writeable = False
    inputs = placeholders(arrays, known=False)
    outputs = with_gradients(case, inputs)
    expected = compiled(inputs, outputs, passes=[expand])(arrays)
    assert_all_close(compiled(inputs, outputs)(scattered), expected)
    assert_all_close(arrays, case.inputs(Draw(), 3), 0)


@every_case
def test_single_precision_is_close_to_double(case):
    results = []
    for dtype in ("float32", "float64"):
        arrays = [a.astype("float32").astype(dtype) if a.dtype.kind == "f" else a for a in case.inputs(Draw(), 3)]
        inputs = placeholders(arrays)
        results.append(compiled(inputs, with_gradients(case, inputs))(arrays))
    assert_all_close(*results, 1e-4)


def _has_a_second_opinion(case):
    nodes = ancestors(with_gradients(case, placeholders(case.inputs(Draw(), 3))))
    tuned = [node.primitive for node in nodes if PLACE.backend.has_kernel(node.primitive)]
    if CPUPlace() != PLACE:  # each place has random streams of its own
        return all(each.name not in ("uniform", "normal") for each in tuned)
    return tuned and not any(each.traits.get("abstract") for each in tuned)


@pytest.mark.parametrize("case", list(filter(_has_a_second_opinion, CASES)), ids=lambda case: case.name)
def test_kernels_agree_with_other_ones(case):
    """The CPU's tuned kernels are held to the portable ones, and a GPU's to the CPU's."""
    other = PortablePlace() if CPUPlace() == PLACE else CPUPlace()
    arrays = case.inputs(Draw(), 3)
    inputs = placeholders(arrays)
    outputs = with_gradients(case, inputs)
    assert_all_close(compiled(inputs, outputs)(arrays), compiled(inputs, outputs, other)(arrays))


@pytest.mark.too_long_to_emulate  # the rules are the same everywhere, and the kernels are compared above
@pytest.mark.parametrize("case", [case for case in CASES if case.order], ids=lambda case: case.name)
def test_derivatives_match_finite_differences(case):
    arrays = case.inputs(Draw(), 3)
    inputs = placeholders(arrays, known=False)
    loss = total(outputs_of(case, inputs))
    for _ in range(case.order):
        found = gradients_of(loss, inputs)
        gradients = {
            index: found.get(x, full(x.shape, 0, x.dtype)) for index, x in enumerate(inputs) if is_differentiable(x)
        }
        numbers = dict(zip(gradients, compiled(inputs, gradients.values())(arrays), strict=True))
        run = compiled(inputs, [loss])
        assert_slopes(lambda given, run=run: run(given.values())[0].item(), dict(enumerate(arrays)), numbers)
        loss = total(gradients.values())
    if case.order == 1:
        with pytest.raises(OperandError, match="not supported"):
            gradients_of(loss, inputs)
