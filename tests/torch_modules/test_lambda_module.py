"""graphcore.torch.LambdaLayer, against what Holocron's gave."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support.pytorch import device, gradcheck, gradients  # noqa: F401
from torch import nn
from torch.testing import assert_close

from graphcore import bridge
from graphcore.torch import LambdaLayer

RECORDS = Path(__file__).parents[1] / "lambda_records"


def hooked(layer):
    """A hook makes the layer call its submodules."""
    layer.to_k.register_forward_hook(lambda *_: None)
    return layer


@pytest.mark.parametrize("prepare", [copy.copy, hooked], ids=["whole", "hooked"])
@pytest.mark.parametrize("name", ["global_depth", "local", "local_depth", "r_wins_over_n"])
def test_it_equals_holocron(name, prepare):
    with np.load(RECORDS / f"{name}.npz") as file:
        arguments = json.loads(file["arguments"].item())
        record = {key: torch.tensor(file[key]) for key in file if key != "arguments"}

    def part(prefix):
        return {key.removeprefix(prefix): value for key, value in record.items() if key.startswith(prefix)}

    x = record["x"].requires_grad_()
    layer = prepare(LambdaLayer(x.shape[1], **arguments).to(x.dtype))
    layer.load_state_dict(part("before:"))
    (y := layer(x)).backward(record["upstream"])
    got = {"train": y, "x_grad": x.grad, "test": layer.eval()(x)}
    got |= {f"grad:{key}": weights.grad for key, weights in layer.named_parameters()}
    got |= {f"after:{key}": layer.get_buffer(key) for key in part("after:")}
    for key, value in got.items():
        tolerance = (1e-4 if x.dtype == torch.float32 else 1e-9) * max(1, record[key].abs().max().item())
        assert_close(value, record[key], rtol=0, atol=tolerance)
    assert layer.norm_q.num_batches_tracked == layer.norm_v.num_batches_tracked == 1


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("training", [True, False])
def test_gradcheck(order, training):
    layer = LambdaLayer(3, 4, 2, r=3, num_heads=2).double().train(training)
    gradcheck(layer, torch.randn(2, 3, 3, 2, dtype=torch.float64, requires_grad=True), order=order)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.norm_v.eval(),
        lambda layer: (layer.norm_q.eval(), layer.norm_v.eval()),
        lambda layer: setattr(layer.norm_q, "eps", 0.5),
        lambda layer: setattr(layer.norm_v, "momentum", None),
        lambda layer: setattr(layer, "norm_q", nn.GroupNorm(2, 4)),
        lambda layer: setattr(layer, "norm_q", nn.BatchNorm2d(4, affine=False)),
        lambda layer: setattr(layer, "to_v", nn.Conv2d(3, 2, 3, padding=1)),
        lambda layer: layer.to_q.register_forward_hook(lambda _, x, y: y.square()),
    ],
)
def test_changes_to_submodules_are_honoured(change):
    layer, x = LambdaLayer(3, 4, 2, r=3, num_heads=2), torch.randn(2, 3, 4, 4)
    change(layer)
    other = hooked(copy.deepcopy(layer))
    assert_close((layer(x), layer.state_dict()), (other(x), other.state_dict()), rtol=1e-4, atol=1e-4)


@pytest.mark.cpu_only
def test_later_image_sizes_share_a_plan_that_gives_the_same(monkeypatch):
    monkeypatch.setattr(bridge, "_MOST_EXACT_PLANS", 1)
    plans, genuine = [], bridge.Plan
    monkeypatch.setattr(bridge, "Plan", lambda *given: plans.append(given) or genuine(*given))
    layer = LambdaLayer(5, 4, 2, r=3, num_heads=2)
    images = [torch.randn(2, 5, 3, width, requires_grad=True) for width in (2, 4, 5)]
    got = [(y := layer(x), gradients(layer, y.square().sum(), x)) for x in images]
    assert len(plans) == 4  # two halves for the first size, and two for the rest
    want = [(y := hooked(layer)(x), gradients(layer, y.square().sum(), x)) for x in images]
    assert_close(got, want, rtol=1e-3, atol=1e-2)


def test_two_passes_may_precede_their_gradients():
    layer, x = LambdaLayer(3, 4, 2, r=3, num_heads=2), torch.randn(2, 3, 4, 4, requires_grad=True)
    first, second = layer(x), layer(x.contiguous(memory_format=torch.channels_last))
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (first, second)), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 3, 3, 3), "n is 4, but a 3x3"), ((2, 5, 2, 2), "3 channels, not 5"), ((3, 2, 2), "batch, channels")],
)
def test_bad_input_is_named_and_changes_nothing(shape, message):
    layer = LambdaLayer(3, 4, 2, n=4, num_heads=2)
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ValueError, match=message):
        layer(torch.randn(shape))
    assert_close(layer.state_dict(), before)


@pytest.mark.parametrize(("options", "message"), [({}, "give r"), ({"r": 2}, "odd"), ({"num_heads": 3}, "multiple")])
def test_bad_sizes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        LambdaLayer(3, 4, 2, **options)
