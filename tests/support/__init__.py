"""Helpers for tests that go through the public API."""

import contextlib

import numpy as np

from graphcore import fluid

PLACE = fluid.CPUPlace()


@contextlib.contextmanager
def fresh():
    """New programs, names and scope, for tests that build several models."""
    with (
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
        fluid.program_guard(fluid.Program(), fluid.Program()),
    ):
        yield


def started():
    exe = fluid.Executor(PLACE)
    exe.run(fluid.default_startup_program())
    return exe


def get(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def put(name, value):
    fluid.global_scope().find_var(name).get_tensor().set(value, PLACE)


def sequences(rows, lengths):
    return fluid.create_lod_tensor(rows, [list(lengths)], PLACE)


def declare(**feed):
    """One input for each array or LoDTensor, with an unknown first axis. Float inputs take gradients."""
    variables = []
    for name, value in feed.items():
        array, levels = np.asarray(value), len(value.lod()) if isinstance(value, fluid.LoDTensor) else 0
        variables.append(fluid.data(name, [-1, *array.shape[1:]], array.dtype, levels))
        variables[-1].stop_gradient = array.dtype.kind != "f"
    return variables


def evaluate(build, **feed):
    """The arrays that `build(*inputs)` gives for this feed: one array, or a list if it returns several."""
    with fresh():
        outputs = build(*declare(**feed))
        results = [np.array(t) for t in started().run(feed=feed, fetch_list=outputs, return_numpy=False)]
    return results if isinstance(outputs, list | tuple) else results[0]


def assert_slopes(function, arrays, gradients, step=1e-6, tolerance=1e-6):
    """Each gradient predicts the central difference of `function(arrays)` along random directions."""
    rng = np.random.default_rng(0)
    assert gradients, "there is no gradient to check"
    for name, gradient in gradients.items():
        assert gradient.shape == arrays[name].shape, name
        for _ in range(3):
            direction = rng.standard_normal(gradient.shape)
            ahead, behind = (function(arrays | {name: arrays[name] + sign * step * direction}) for sign in (1, -1))
            predicted = (gradient * direction).sum()
            scale = max(1.0, np.abs(gradient).sum())
            np.testing.assert_allclose(
                predicted, (ahead - behind) / (2 * step), rtol=0, atol=tolerance * scale, err_msg=name
            )


def check_gradients(build, *, order=1, **feed):
    """Check `build(*inputs)` against finite differences, for its float64 inputs and its parameters.

    With `order=2`, check the derivatives of its gradients instead.
    """

    def weighted_total(variable):
        return fluid.layers.reduce_sum(fluid.layers.sin(fluid.layers.scale(variable, 0.5, 0.25)))

    with fresh():
        inputs = declare(**feed)
        loss = weighted_total(build(*inputs))
        parameters = [p for p in fluid.default_main_program().all_parameters() if p.trainable]
        sources = [x for x in inputs if not x.stop_gradient] + parameters
        if order == 2:
            loss = fluid.layers.sums([weighted_total(g) for g in fluid.gradients(loss, sources) if g is not None])
        found = {x.name: g for x, g in zip(sources, fluid.gradients(loss, sources), strict=True) if g is not None}
        exe, rng = started(), np.random.default_rng(1)
        arrays = {name: np.array(value) for name, value in feed.items()}
        arrays |= {p.name: get(p.name) + 0.3 * rng.standard_normal(p.shape) for p in parameters}

        def run(values, fetches):
            for parameter in parameters:
                put(parameter.name, values[parameter.name])
            fed = {name: fluid.LoDTensor() for name in feed}
            for name, tensor in fed.items():
                tensor.set(values[name], PLACE)
                tensor.set_lod(feed[name].lod() if isinstance(feed[name], fluid.LoDTensor) else [])
            return [np.array(t) for t in exe.run(feed=fed, fetch_list=fetches, return_numpy=False)]

        gradients = dict(zip(found, run(arrays, list(found.values())), strict=True))
        assert_slopes(lambda values: run(values, [loss])[0].item(), arrays, gradients)
