"""Both modules do what PyTorch's users expect of any."""

import copy
import io

import numpy as np
import pytest
import torch
from support import started
from support.pytorch import device, gradients  # noqa: F401
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from graphcore import fluid
from graphcore.bridge import Half
from graphcore.torch import CRF, LambdaLayer, devices
from graphcore_ops.cpu.backend import cores
from graphcore_runtime.neighbours import Neighbour, thread_count

pytestmark = pytest.mark.too_long_to_emulate


class Model(nn.Module):
    """Tags each pixel."""

    def __init__(self):
        super().__init__()
        self.context = LambdaLayer(2, 3, 2, r=3, num_heads=1)
        self.crf = CRF(3, True, allowed_transitions=np.arange(15).reshape(5, 3) != 8)

    def forward(self, images, tags, mask):
        scores = self.context(images).flatten(2).transpose(1, 2)
        return -self.crf(scores, tags, mask, "token_mean"), self.crf.marginals(scores, mask)


def batch(count=2, side=3):
    return torch.randn(count, 2, side, side), torch.randint(2, (count, side**2)), torch.rand(count, side**2) < 0.7


def step(model, inputs, call=None):
    loss, marginals = (model if call is None else call)(*inputs)
    return loss, marginals, gradients(model, loss), model.state_dict()


def test_copies_and_saved_modules_agree():
    model, inputs, file = Model(), batch(), io.BytesIO()
    step(model, inputs)
    torch.save(model, file)
    file.seek(0)
    others = copy.deepcopy(model), torch.load(file, weights_only=False)
    assert_close([step(other, inputs) for other in others], [step(model, inputs)] * 2)


def test_other_precisions():
    model, (images, *rest) = Model(), batch()
    want = step(copy.deepcopy(model), (images, *rest))[:3]
    for dtype, tolerance in [(torch.float64, 1e-3), (torch.float16, 0.05)]:
        got = step(copy.deepcopy(model).to(dtype), (images.to(dtype), *rest))[:3]
        assert_close(got, want, check_dtype=False, rtol=tolerance, atol=tolerance)
        assert got[2][0].dtype == dtype and got[0].dtype == torch.promote_types(dtype, torch.float32)
    with torch.autocast(images.device.type, torch.bfloat16):
        assert model.context(images).dtype == torch.bfloat16
        assert_close(step(model, (images, *rest))[:3], want, rtol=0.1, atol=0.1)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    model, inputs = Model(), batch()
    with mode():
        loss, _ = model(*inputs)
    assert_close(loss, model(*inputs)[0])
    assert not loss.requires_grad


def test_frozen_parameters_get_no_gradient():
    model, inputs = Model(), batch()
    want = dict(zip(model.parameters(), step(model, inputs)[2], strict=True))
    for weights in (frozen := [model.crf.start_transitions, model.context.to_k.weight]):
        del want[weights.requires_grad_(False)]
    model(*inputs)[0].backward()
    assert_close([weights.grad for weights in want], list(want.values()))
    assert all(weights.grad is None for weights in frozen)


def test_residuals_are_autograd_s_to_keep_or_recompute():
    model, inputs = Model(), batch()
    loss = model(*inputs)[0]
    loss.backward(retain_graph=True)
    want = [weights.grad for weights in model.parameters()]
    assert_close(gradients(model, loss), want)
    assert_close(gradients(model, checkpoint(model, *inputs, use_reentrant=False)[0]), want)


@pytest.mark.cpu_only
def test_nothing_is_copied_or_computed_twice(monkeypatch):
    calls, genuine = [], Half.__call__

    def watched(half, place, arrays):
        results = genuine(half, place, arrays)
        calls.append((arrays[0].ctypes.data, results[0].ctypes.data, next(iter(half._plans.values())).source))
        return results

    monkeypatch.setattr(Half, "__call__", watched)
    x = torch.randn(4, 2, 3, requires_grad=True)
    y = CRF(3)(x, torch.zeros(4, 2, dtype=torch.int64), reduction="none")
    (slope,) = torch.autograd.grad(y.sum(), x)
    assert [call[:2] for call in calls] == [(x.data_ptr(), y.data_ptr()), (x.data_ptr(), slope.data_ptr())]
    forward, backward = (call[2].replace("crf_cost_backward", "") for call in calls)
    assert "crf_cost" in forward and "crf_cost" not in backward


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_in_a_data_loader_s_worker():
    model, inputs = Model().eval().requires_grad_(False), batch()
    want = model(*inputs)
    loader = torch.utils.data.DataLoader([0], collate_fn=lambda _: model(*inputs), num_workers=1, timeout=120)
    assert_close(list(loader), [want])


@pytest.mark.cpu_only
def test_the_pool_is_no_larger_than_pytorch_s(monkeypatch):
    monkeypatch.delenv("GRAPHCORE_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "thread_count", 3)
    neighbour = Neighbour(torch._C.__file__)
    assert [neighbour.beside(count, False, thread_count) for count in (1, 2, 8)] == [1, 2, 3]
    assert thread_count() == 3


@pytest.mark.cpu_only
def test_pytorch_s_threads_wait_during_a_long_call_and_then_go_on(monkeypatch):
    library, levels, genuine = devices._PYTORCH._library, [], Half.__call__
    if not library:
        pytest.skip("this PyTorch has no OpenMP with GCC's interface")
    monkeypatch.setattr(cores, "thread_count", 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(Half, "__call__", lambda *given: levels.append(library.omp_get_level()) or genuine(*given))
    crf, x = CRF(64), torch.randn(64, 32, 64)
    assert crf.decode(x)[:1] == crf.decode(x[:, :1])
    with pytest.raises(ValueError, match="label 64"):
        crf(x, torch.full((64, 32), 64))
    assert levels == [1, 0, 1] and library.omp_get_level() == 0


def test_on_the_meta_device():
    with torch.device("meta"):
        model = Model()
        loss, marginals, slopes, _ = step(model, batch())
    assert (loss.shape, marginals.shape, slopes[0].shape) == ((), (2, 9, 3), model.context.R.shape)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_compiled_graph_serves_every_size():
    model = Model()
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, inputs in [("default", batch(7, 4)), ("fail_on_recompile", batch(4, 6))]:
        with torch.compiler.set_stance(stance):
            assert_close(step(twin, inputs, compiled), step(model, inputs))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_decoding_in_compiled_code():
    crf, x = CRF(3), torch.randn(4, 2, 3)

    def tensors(x):
        return crf.decode_padded(x), crf.nbest(x, 2), crf.partial_log_likelihood(x, x > -1)

    assert_close(torch.compile(tensors, backend="eager", fullgraph=True)(x), tensors(x))
    assert torch.compile(lambda x: crf.decode(x * 2), backend="eager")(x) == crf.decode(x * 2)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused():
    for convert in (torch.jit.script, lambda model: torch.jit.trace(model, batch())):
        with pytest.raises(NotImplementedError, match="TorchScript"):
            convert(Model())


def test_tensors_are_fed_to_programs_and_taken_from_them():
    out, x = fluid.data("x", [None, 3]) * 2, torch.randn(3, 2).T
    (result,) = started().run(feed={"x": x}, fetch_list=[out], return_numpy=False)
    assert_close(torch.from_dlpack(result), 2 * x)
    for bad, message in [(x.bfloat16(), "bfloat16"), (x.clone().requires_grad_(), "detach")]:
        with pytest.raises(ValueError, match=f"'x'.*{message}"):
            started().run(feed={"x": bad}, fetch_list=[out])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_constraints_go_with_the_state_dict_unless_the_module_has_its_own(dtype):
    allowed = torch.rand(6, 4, generator=torch.Generator().manual_seed(0), device="cpu") < 0.7
    trained, plain, own = CRF(4, allowed_transitions=allowed), CRF(4), CRF(4, allowed_transitions=~allowed)
    state = torch.nn.Sequential(trained).to(dtype).state_dict()
    for module in (plain, own):
        torch.nn.Sequential(module).load_state_dict(state)
    assert torch.equal(plain.allowed_transitions, allowed) and torch.equal(own.allowed_transitions, ~allowed)
    assert torch.equal(plain.transitions, trained.transitions.float() * allowed[2:].to(plain.transitions.device))
    assert (state["0.transitions"].float()[~allowed[2:]] < -1e29).all()
