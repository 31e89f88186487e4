"""Each job as one jitted JAX function, padded to one shape so that it compiles once."""

import jax
import jax.numpy as jnp
import numpy as np
import workloads as w
from jax import lax

rng = np.random.RandomState(2)


def _weights(*shape):
    return jnp.asarray(w.normal(rng, *shape) / np.float32(np.sqrt(shape[0])))


def _sequences(**size):
    """Time-major (x, y, mask)."""
    for lengths, x, y in w.sequences(**size):
        (x, mask), (y, _) = w.pad(x, lengths, size["longest"]), w.pad(y[:, 0], lengths, size["longest"])
        yield jax.block_until_ready([jnp.asarray(a.swapaxes(0, 1)) for a in (x, y, mask)])


def _crf_loss(x, weights, y, mask):
    """The scaled forward pass: one matrix product a step, much faster than logsumexp."""
    start, end, moves = weights[0], weights[1], weights[2:]
    top = lax.stop_gradient(x.max(-1, keepdims=True))
    scores, exp_moves = jnp.exp(x - top), jnp.exp(moves)

    def advance(alpha, now):
        new = (alpha @ exp_moves) * now[0]
        total = new.sum(-1, keepdims=True)
        return jnp.where(now[1][:, None], new / total, alpha), total[:, 0]

    alpha, totals = lax.scan(advance, jnp.exp(start) * scores[0], (scores[1:], mask[1:]))
    log_z = (jnp.log(totals) * mask[1:]).sum() + (top[..., 0] * mask).sum() + jnp.log(alpha @ jnp.exp(end)).sum()
    last = y[mask.sum(0) - 1, jnp.arange(y.shape[1])]
    gold = (jnp.take_along_axis(x, y[..., None], -1)[..., 0] * mask).sum() + (moves[y[:-1], y[1:]] * mask[1:]).sum()
    return log_z - gold - start[y[0]].sum() - end[last].sum()


def _viterbi(x, weights, mask):
    stay = jnp.arange(x.shape[-1])

    def advance(best, now):
        options, live = best[:, :, None] + weights[2:], now[1][:, None]
        return jnp.where(live, options.max(1) + now[0], best), jnp.where(live, options.argmax(1), stay)

    best, pointers = lax.scan(advance, weights[0] + x[0], (x[1:], mask[1:]))

    def back(tag, p):
        return (jnp.take_along_axis(p, tag[:, None], 1)[:, 0], tag)

    first, rest = lax.scan(back, (best + weights[1]).argmax(-1), pointers, reverse=True)
    return jnp.concatenate([first[None], rest]) * mask


def crf_train(**size):
    weights, run = jnp.asarray(w.transition(size["tags"])), jax.jit(jax.value_and_grad(_crf_loss, (0, 1)))
    return lambda b: jax.block_until_ready(run(b[0], weights, b[1], b[2]))[0], _sequences(**size)


def crf_decode(**size):
    weights, run = jnp.asarray(w.transition(size["tags"])), jax.jit(_viterbi)
    return lambda b: np.asarray(run(b[0], weights, b[2])), _sequences(**size)


def _train(loss_of, params, batches):
    def adam(state, batch):
        params, m, v, t = state
        loss, grads = jax.value_and_grad(loss_of)(params, *batch)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
        rate = 1e-3 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        params = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), params, m, v)
        return (params, m, v, t + 1), loss

    run = jax.jit(adam, donate_argnums=0)
    state = [(params, jax.tree.map(jnp.zeros_like, params), jax.tree.map(jnp.zeros_like, params), jnp.float32(1))]

    def step(batch):
        state[0], loss = run(state[0], batch)
        return float(loss)

    return step, batches


def _cross_entropy(h, head, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(h @ head[0] + head[1]), y, 1).mean()


def mlp_train(batch, width, depth):
    def loss(params, x, y):
        for weight, bias in params[:-1]:
            x = jnp.tanh(x @ weight + bias)
        return _cross_entropy(x, params[-1], y)

    params = [(_weights(width, n), jnp.zeros(n)) for n in [width] * depth + [10]]
    return _train(loss, params, jax.device_put(w.labelled(batch, width)))


def _norm(x, scale, shift):
    axes = tuple(range(x.ndim - 1))
    return (x - x.mean(axes)) * lax.rsqrt(x.var(axes) + 1e-5) * scale + shift


def _conv(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def conv_train(batch, side, width):
    def loss(params, x, y):
        x = x.transpose(0, 2, 3, 1)
        for kernel, scale, shift in params[:-1]:
            x = jax.nn.relu(_norm(_conv(x, kernel), scale, shift))
            x = x.reshape(batch, x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
        return _cross_entropy(x.reshape(batch, -1), params[-1], y)

    sizes = [3, width, 2 * width, 4 * width]
    params = [(_weights(3, 3, a, b), jnp.ones(b), jnp.zeros(b)) for a, b in zip(sizes, sizes[1:])]
    params.append((_weights(sizes[-1] * (side // 8) ** 2, 10), jnp.zeros(10)))
    return _train(loss, params, jax.device_put(w.labelled(batch, 3, side, side)))


def lambda_train(batch, channels, side, r, u):
    heads, k, v, n = 4, 16, channels // 4, side * side

    def loss(p, x):
        x = x.reshape(batch, channels, n).swapaxes(1, 2)
        queries = _norm(x @ p["q"], *p["norm_q"]).reshape(batch, n, heads, k)
        keys = jax.nn.softmax(x @ p["k"], 1).reshape(batch, n, k, u)
        values = _norm(x @ p["v"], *p["norm_v"]).reshape(batch, n, v, u)
        y = jnp.einsum("bnhk,bmku,bmvu->bnhv", queries, keys, values)
        if r:
            planes = _conv(values.swapaxes(1, 2).reshape(batch * v, side, side, u), p["position"])
            y += jnp.einsum("bnhk,bvnk->bnhv", queries, planes.reshape(batch, v, n, k))
        else:
            y += jnp.einsum("bnhk,nmku,bmvu->bnhv", queries, p["position"], values)
        return jnp.square(y).mean()

    params = {name: _weights(channels, size) for name, size in [("q", heads * k), ("k", k * u), ("v", v * u)]}
    params.update(
        {name: (jnp.ones(size), jnp.zeros(size)) for name, size in [("norm_q", heads * k), ("norm_v", v * u)]}
    )
    params["position"] = _weights(r, r, u, k) if r else _weights(n, n, k, u)
    run = jax.jit(jax.value_and_grad(loss, (0, 1)))
    return lambda x: jax.block_until_ready(run(params, x))[0], [
        jnp.asarray(x) for x, _ in w.labelled(batch, channels, side, side)
    ]


def _tagger(vocab, width, tags, **_):
    def cell():
        return (_weights(width, 4 * width), _weights(width, 4 * width), jnp.zeros(4 * width))

    out = (_weights(2 * width, tags), jnp.zeros(tags))
    return {
        "words": _weights(vocab, width),
        "cells": [cell(), cell()],
        "out": out,
        "crf": jnp.asarray(w.transition(tags)),
    }


def _emissions(p, x, mask):
    words, both = p["words"][x[..., 0]], []
    for back, (w_in, w_h, bias) in enumerate(p["cells"]):

        def advance(state, now, w_h=w_h):
            i, f, g, o = jnp.split(now[0] + state[0] @ w_h, 4, -1)
            c = (jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)) * now[1][:, None]
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zero = jnp.zeros_like(words[0])
        both.append(lax.scan(advance, (zero, zero), (words @ w_in + bias, mask), reverse=bool(back))[1])
    return jnp.concatenate(both, -1) @ p["out"][0] + p["out"][1]


def tagger_train(**size):
    def loss(p, x, y, mask):
        return _crf_loss(_emissions(p, x, mask), p["crf"], y, mask)

    return _train(loss, _tagger(**size), _sequences(**size))


def tagger_infer(**size):
    params, run = _tagger(**size), jax.jit(lambda p, x, mask: _viterbi(_emissions(p, x, mask), p["crf"], mask))
    return lambda b: np.asarray(run(params, b[0], b[2])), _sequences(**size)
