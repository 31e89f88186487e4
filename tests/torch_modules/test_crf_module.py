"""graphcore.torch.CRF, against a list of every path."""

import itertools
import math

import pytest
import torch
from support.pytorch import device, gradcheck, gradients  # noqa: F401
from torch.testing import assert_close

from graphcore.fluid.layers import crf_allowed_transitions
from graphcore.torch import CRF

MASK = [[1, 1, 1, 1], [0, 1, 0, 1], [1, 0, 0, 0]]
ALLOWED = crf_allowed_transitions(["O", "B", "I"], "IOB2")


def sample(allowed=None):
    crf = CRF(3, True, allowed_transitions=allowed).double()
    for weights in crf.parameters():
        torch.nn.init.normal_(weights)
    mask = torch.tensor(MASK, dtype=torch.bool)
    tags = torch.tensor([[1, 2, 0, 1], [0, 1, 0, 2], [0, 0, 0, 0]]).masked_fill(~mask, -100)
    return crf, torch.randn(3, 4, 3, dtype=torch.float64, requires_grad=True), tags, mask


def every_path(crf, emissions, mask):
    """For each sequence, its paths and their log probabilities."""
    weights = torch.vstack([crf.start_transitions, crf.end_transitions, crf.transitions])
    if crf.allowed_transitions is not None:
        weights = weights.masked_fill(~crf.allowed_transitions.to(weights.device), -math.inf)
    for rows in (x[kept] for x, kept in zip(emissions, mask, strict=True)):
        paths = torch.tensor(list(itertools.product(range(3), repeat=len(rows))))
        moves = weights[2 + paths[:, :-1], paths[:, 1:]].sum(1) + weights[0, paths[:, 0]] + weights[1, paths[:, -1]]
        yield paths, (rows[torch.arange(len(rows)), paths].sum(1) + moves).log_softmax(0)


def within(crf, emissions, candidates, mask):
    totals = []
    for (paths, logs), chosen, kept in zip(every_path(crf, emissions, mask), candidates, mask, strict=True):
        totals.append(logs[chosen[kept][torch.arange(paths.shape[1]), paths].all(1)].logsumexp(0))
    return torch.stack(totals)


@pytest.mark.parametrize("allowed", [None, ALLOWED], ids=["free", "constrained"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_likelihoods_and_their_gradients(allowed, reduction):
    crf, emissions, tags, mask = sample(allowed)
    exact = tags[..., None] == torch.arange(3)
    loose = exact | (torch.rand(3, 4, 3) < 0.5)
    for got, candidates in [
        (crf(emissions, tags, mask, reduction), exact),
        (crf.partial_log_likelihood(emissions, loose, mask, reduction), loose),
    ]:
        each = within(crf, emissions, candidates, mask)
        want = {"none": each, "sum": each.sum(), "mean": each.mean(), "token_mean": each.sum() / 7}[reduction]
        assert_close(got, want)
        scale = torch.randn_like(got)
        assert_close(*(gradients(crf, (y * scale).sum(), emissions) for y in (got, want)))


def test_gradcheck():
    crf, emissions, tags, mask = sample()
    gradcheck(crf, emissions, tags=tags, mask=mask, reduction="none")


@pytest.mark.parametrize("allowed", [None, ALLOWED], ids=["free", "constrained"])
def test_best_paths_and_marginals(allowed):
    crf, emissions, _, mask = sample(allowed)
    best, padded, marginals = (method(emissions, mask) for method in (crf.decode, crf.decode_padded, crf.marginals))
    ranked, log_probs = crf.nbest(emissions, 2, mask)
    for i, (paths, logs) in enumerate(every_path(crf, emissions, mask)):
        assert best[i] == padded[i, mask[i]].tolist() == paths[logs.argmax()].tolist()
        assert_close((log_probs[i], ranked[i, mask[i]].T), (logs.topk(2).values, paths[logs.topk(2).indices]))
        assert_close(marginals[i, mask[i]], (logs.exp()[:, None, None] * (paths[..., None] == torch.arange(3))).sum(0))
    assert not (padded[~mask].any() or marginals[~mask].any() or ranked[~mask].any())


def test_steps_come_first_by_default():
    crf, emissions, tags, mask = sample()
    other = CRF(3).double()
    other.load_state_dict(crf.state_dict())
    x, y, kept = (each.transpose(0, 1) for each in (emissions, tags, mask))
    assert_close(gradients(other, other(x, y, kept), emissions), gradients(crf, crf(emissions, tags, mask), emissions))
    assert other.decode(x, kept) == crf.decode(emissions, mask)
    assert_close(other.marginals(x, kept).transpose(0, 1), crf.marginals(emissions, mask))
    assert_close(other.nbest(x, 2, kept)[0].transpose(0, 1), crf.nbest(emissions, 2, mask)[0])


def test_masks_and_tags_of_other_types():
    crf, emissions, tags, mask = sample()
    for dtype in (torch.uint8, torch.int64, torch.float32):
        assert crf(emissions, tags.int(), mask.to(dtype)) == crf(emissions, tags, mask)
    assert crf(emissions, tags.clamp(0)) == crf(emissions, tags.clamp(0), torch.ones_like(mask))


@pytest.mark.parametrize("shape", [(2, 3), (2, 0), (0, 3)])
def test_empty_sequences_have_probability_one(shape):
    crf, emissions = CRF(3, True), torch.randn(*shape, 3, requires_grad=True)
    tags, mask = torch.zeros(shape, dtype=torch.int64), torch.zeros(shape, dtype=torch.bool)
    total = crf(emissions, tags, mask)
    assert total == 0 and not any(g.any() for g in gradients(crf, total, emissions))
    assert crf.decode(emissions, mask) == [[]] * shape[0]


def test_the_state_dict_is_that_of_pytorch_crf():
    crf = CRF(3, allowed_transitions=ALLOWED)
    shapes = {name: tuple(x.shape) for name, x in crf.state_dict().items()}
    assert shapes == {"start_transitions": (3,), "end_transitions": (3,), "transitions": (3, 3)}
    assert repr(crf) == "CRF(num_tags=3)"


def test_constraints_outlast_building_on_the_meta_device():
    with torch.device("meta"):
        crf = CRF(3, allowed_transitions=ALLOWED)
    crf.to_empty(device=torch.get_default_device()).reset_parameters()
    assert crf.decode(torch.tensor([[[0.0, 5, 9]]])) == [[1]]


def test_what_has_no_derivative_says_so():
    crf, emissions, tags, mask = sample()
    (slope,) = torch.autograd.grad(crf(emissions, tags, mask), emissions, create_graph=True)
    for y in (crf.marginals(emissions), crf.nbest(emissions, 2)[1], slope):
        with pytest.raises(ValueError, match=r"CRF.*cannot be differentiated"):
            y.sum().backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda crf, x, y: crf(x, y), r"CRF: label -100 is outside \[0, 3\)"),
        (lambda crf, x, y: crf(x, y.double()), "tags must be integers"),
        (lambda crf, x, y: crf(x[0], y), "dimension of 3, got 2"),
        (lambda crf, x, y: crf(x[..., :2], y), "emissions is 3, got 2"),
        (lambda crf, x, y: crf(x, y.T), r"tags must match, got \(3, 4\) and \(4, 3\)"),
        (lambda crf, x, y: crf.decode(x, y.T), "mask must match"),
        (lambda crf, x, y: crf(x, y, reduction="max"), "invalid reduction: max"),
        (lambda crf, x, y: crf(x, y.to("meta")), "must be on one device"),
        (lambda crf, x, y: crf.decode(x - math.inf), "no legal path"),
        (lambda crf, x, y: crf.nbest(x, 0), "k must be from 1"),
        (lambda crf, x, y: crf.partial_log_likelihood(x, y), r"candidates must be torch.bool\[3, 4, 3\]"),
        (lambda crf, x, y: CRF(4, allowed_transitions=ALLOWED), r"must be torch.bool\[6, 4\]"),
        (lambda crf, x, y: CRF(0), "invalid number of tags"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*sample()[:3])
