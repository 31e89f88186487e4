"""The CRF and lambda jobs in PyTorch alone, for machines that have a GPU but not pytorch-crf or Holocron."""

import os

import torch
import workloads as w
from torch import nn

device = torch.device(os.environ.get("DEVICE", "cpu"))


def _sequences(**size):
    """Time-major (x, y, mask)."""
    for lengths, x, y in w.sequences(**size):
        (x, mask), (y, _) = w.pad(x, lengths), w.pad(y[:, 0], lengths)
        yield [torch.from_numpy(a.swapaxes(0, 1).copy()).to(device) for a in (x, y, mask)]


def crf_train(**size):
    weights = torch.from_numpy(w.transition(size["tags"])).to(device).requires_grad_()

    def step(batch):
        x, y, mask = batch[0].requires_grad_(), batch[1], batch[2]
        start, end, moves = weights[0], weights[1], weights[2:]
        alpha = start + x[0]
        for scores, live in zip(x[1:].unbind(), mask[1:, :, None]):
            alpha = torch.where(live, (alpha[:, :, None] + moves).logsumexp(1) + scores, alpha)
        last = y.gather(0, mask.sum(0, keepdim=True) - 1)
        gold = (x.gather(2, y[..., None])[..., 0] * mask).sum() + (moves[y[:-1], y[1:]] * mask[1:]).sum()
        loss = (alpha + end).logsumexp(1).sum() - gold - start[y[0]].sum() - end[last].sum()
        torch.autograd.grad(loss, [x, weights])
        return loss.item()

    return step, _sequences(**size)


def crf_decode(**size):
    weights = torch.from_numpy(w.transition(size["tags"])).to(device)
    stay = torch.arange(size["tags"], device=device)

    @torch.inference_mode()
    def step(batch):
        x, _, mask = batch
        best, pointers = weights[0] + x[0], []
        for scores, live in zip(x[1:], mask[1:, :, None]):
            top, origin = (best[:, :, None] + weights[2:]).max(1)
            best = torch.where(live, top + scores, best)
            pointers.append(torch.where(live, origin, stay))
        path = [(best + weights[1]).argmax(1, keepdim=True)]
        for origin in reversed(pointers):
            path.append(origin.gather(1, path[-1]))
        return (torch.stack(path[::-1])[..., 0] * mask).cpu().numpy()

    return step, _sequences(**size)


def lambda_train(batch, channels, side, r, u):
    k, heads, v, n = 16, 4, channels // 4, side * side
    to_q, to_v = (nn.Sequential(nn.Conv2d(channels, c, 1, bias=False), nn.BatchNorm2d(c)) for c in (k * heads, v * u))
    layer = nn.ModuleList([to_q, nn.Conv2d(channels, k * u, 1, bias=False), to_v]).to(device)
    position = torch.randn((k, u, r, r) if r else (n, n, k, u), device=device, requires_grad=True)

    def loss_of(x):
        q, keys, values = (project(x) for project in layer)
        q, values = q.view(batch, heads, k, n), values.view(batch, v, u, n)
        content = torch.einsum("bkum,bvum->bkv", keys.view(batch, k, u, n).softmax(-1), values)
        if r:
            placed = nn.functional.conv2d(values.view(batch * v, u, side, side), position, padding=r // 2)
        else:
            placed = torch.einsum("nmku,bvum->bvkn", position, values)
        y = torch.einsum("bhkn,bkv->bhvn", q, content) + torch.einsum("bhkn,bvkn->bhvn", q, placed.view(batch, v, k, n))
        return y.square().mean()

    def step(x):
        loss = loss_of(x.requires_grad_())
        torch.autograd.grad(loss, [x, position, *layer.parameters()])
        return loss.item()

    return step, [torch.from_numpy(x).to(device) for x, _ in w.labelled(batch, channels, side, side)]
