"""An exact CRF to compare with, and checks of answers and refusals."""

import re

import numpy as np
import pytest

from graphcore import fluid
from graphcore.fluid import layers
from support import get, put, started
from support import sequences as lod

MAX_MESSAGE = 1000
ACCIDENTS = (AttributeError, NameError, ZeroDivisionError, MemoryError, RecursionError, SystemError)


# ---- Oracle: float64, log space. Rows of `w` are start, end, then w[2 + from, to]. ----


def path_score(x, w, path):
    x, w, path = np.asarray(x, "float64"), np.asarray(w, "float64"), np.ravel(path)
    inner = w[2:][path[:-1], path[1:]].sum()
    return w[0, path[0]] + x[np.arange(len(path)), path].sum() + inner + w[1, path[-1]]


def best_score(x, w):
    x, w = np.asarray(x, "float64"), np.asarray(w, "float64")
    best = w[0] + x[0]
    for row in x[1:]:
        best = (best[:, None] + w[2:]).max(axis=0) + row
    return (best + w[1]).max()


def sequence_oracle(x, y, w):
    """Negative log-likelihood of one sequence, and its gradients for `x` and `w`."""
    x, w, y = np.asarray(x, "float64"), np.asarray(w, "float64"), np.ravel(y)
    if len(x) == 0:
        return 0.0, np.zeros_like(x), np.zeros_like(w)
    logsumexp, pair = np.logaddexp.reduce, w[2:]
    alpha, beta = np.empty_like(x), np.empty_like(x)
    alpha[0], beta[-1] = w[0] + x[0], w[1]
    for t in range(1, len(x)):
        alpha[t] = logsumexp(alpha[t - 1][:, None] + pair, axis=0) + x[t]
        beta[-t - 1] = logsumexp(pair + (x[-t] + beta[-t]), axis=1)
    log_z = logsumexp(alpha[-1] + w[1])
    dx = np.exp(alpha + beta - log_z)
    dx[np.arange(len(y)), y] -= 1
    dpair = np.exp(alpha[:-1, :, None] + pair + (x + beta)[1:, None, :] - log_z).sum(axis=0)
    np.subtract.at(dpair, (y[:-1], y[1:]), 1)
    return log_z - path_score(x, w, y), dx, np.vstack([dx[0], dx[-1], dpair])


def split(rows, lengths):
    ends = np.cumsum(lengths)
    return [rows[end - n : end] for n, end in zip(lengths, ends, strict=False)]


def oracle(x, y, w, lengths):
    """Per-sequence losses of a packed batch, and the gradients of their sum."""
    with np.errstate(all="ignore"):
        parts = [sequence_oracle(a, b, w) for a, b in zip(split(x, lengths), split(y, lengths), strict=False)]
    losses, dxs, dws = zip(*parts, strict=False)
    return np.array(losses), np.concatenate(dxs), sum(dws)


# ---- Harness ----


def sample(seed, lengths, tags, dtype="float32"):
    rng, rows = np.random.RandomState(seed), sum(lengths)
    x, w = rng.randn(rows, tags).astype(dtype), rng.randn(tags + 2, tags).astype(dtype)
    return x, rng.randint(0, tags, (rows, 1)).astype("int64"), w


def pad(rows, lengths, fill=0):
    out = np.full((len(lengths), max(lengths), *rows.shape[1:]), fill, rows.dtype)
    for target, part in zip(out, split(rows, lengths), strict=False):
        target[: len(part)] = part
    return out


def unpad(batch, lengths):
    return np.concatenate([row[:n] for row, n in zip(batch, lengths, strict=False)])


def column(values):
    return np.array(values, "int64").reshape(-1, 1)


def state():
    """Copies of all parameters, moving statistics, optimizer moments and step counters."""
    names = [v.name for v in fluid.default_main_program().list_vars() if v.persistable]
    return {name: get(name) for name in names if name not in ("feed", "fetch")}


def assert_state_is(before):
    changed = [name for name, value in before.items() if not np.array_equal(get(name), value)]
    assert not changed, f"state changed: {changed}"


def raised(call):
    try:
        call()
    except Exception as error:
        return error
    pytest.fail("accepted without an error")


def assert_clear(error, *culprits):
    """A deliberate, short error that mentions at least one of the culprit names or numbers."""
    text = str(error)
    assert not isinstance(error, ACCIDENTS), f"accidental {error!r}"
    patterns = [re.escape(c) if isinstance(c, str) else rf"(?<![\d.]){re.escape(str(c))}(?!\d)" for c in culprits]
    assert re.search("|".join(patterns), text), f"message names none of {culprits}: {text[-300:]}"
    assert len(text) <= MAX_MESSAGE, f"message is {len(text)} characters long"


def assert_refused(model, call, *culprits):
    """`call` fails clearly, changes no state, and the next good step is right."""
    before = state()
    error = raised(call)
    assert_state_is(before)
    model.assert_step()
    assert_clear(error, *culprits)


def close(got, want, rtol=1e-4, atol=1e-4):
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, equal_nan=False)


class Crf:
    """A bare CRF over fed emissions. `mode` is "loss", "grad" or "decode"."""

    def __init__(self, w, padded=False, mode="loss"):
        tags, lead = w.shape[1], [-1, -1] if padded else [-1]
        self.padded, level = padded, 0 if padded else 1
        x = fluid.data("unary_scores", [*lead, tags], str(w.dtype), lod_level=level)
        length = fluid.data("seq_lens", [-1, 1], "int64") if padded else None
        attr = fluid.ParamAttr(name="chain_w")
        if mode == "decode":
            layers.create_parameter(list(w.shape), str(w.dtype), attr=attr)
            self.fetch = [layers.crf_decoding(x, attr, length=length)]
        else:
            x.stop_gradient = False
            y = fluid.data("gold_tags", [*lead, 1], "int64", lod_level=level)
            self.fetch = [layers.linear_chain_crf(x, y, param_attr=attr, length=length)]
        if mode == "grad":
            fluid.backward.append_backward(layers.reduce_sum(self.fetch[0]))
            self.fetch += ["unary_scores@GRAD", "chain_w@GRAD"]
        self.exe = started()
        put("chain_w", w)

    def feed(self, x, y, lengths):
        pack = pad if self.padded else lod
        feed = {"unary_scores": pack(x, lengths)}
        if y is not None:
            feed["gold_tags"] = pack(y, lengths)
        if self.padded:
            feed["seq_lens"] = column(lengths)
        return feed

    def run(self, feed):
        program = fluid.default_main_program()
        return [np.array(t) for t in self.exe.run(program, feed=feed, fetch_list=self.fetch, return_numpy=False)]


def assert_crf(x, y, w, lengths, padded=False, atol=1e-3, rtol=1e-5, **replaced):
    """Loss and both gradients match the oracle. Returns the losses."""
    crf = Crf(w, padded, "grad")
    loss, dx, dw = crf.run(dict(crf.feed(x, y, lengths), **replaced))
    want_loss, want_dx, want_dw = oracle(x, y, w, lengths)
    assert (loss.shape, loss.dtype) == ((len(lengths), 1), x.dtype)
    close(loss.ravel(), want_loss, rtol, atol)
    close(dx, pad(want_dx, lengths) if padded else want_dx, rtol, min(atol, 1e-3))
    close(dw, want_dw, 10 * rtol, atol)
    return loss


def assert_decodes(x, w, lengths, padded=False, atol=1e-2):
    """Each decoded path scores as well as the best one, so ties may break either way."""
    crf = Crf(w, padded, "decode")
    (tags,) = crf.run(crf.feed(x, None, lengths))
    tags = (unpad(tags, lengths) if padded else tags).ravel()
    assert len(tags) == len(x) and tags.min() >= 0 and tags.max() < w.shape[1]
    for rows, path in zip(split(x, lengths), split(tags, lengths), strict=False):
        if len(rows):
            close(path_score(rows, w, path), best_score(rows, w), 0, atol)
