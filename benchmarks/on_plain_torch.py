"""Each job in PyTorch alone, for machines that have a GPU but not pytorch-crf or Holocron."""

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


def maybe_compile(module):
    return torch.compile(module) if os.environ.get("TORCH_COMPILE") else module


def _crf_loss(x, weights, y, mask):
    start, end, moves = weights[0], weights[1], weights[2:]
    alpha = start + x[0]
    for scores, live in zip(x[1:].unbind(), mask[1:, :, None]):
        alpha = torch.where(live, (alpha[:, :, None] + moves).logsumexp(1) + scores, alpha)
    last = y.gather(0, mask.sum(0, keepdim=True) - 1)
    gold = (x.gather(2, y[..., None])[..., 0] * mask).sum() + (moves[y[:-1], y[1:]] * mask[1:]).sum()
    return (alpha + end).logsumexp(1).sum() - gold - start[y[0]].sum() - end[last].sum()


def _viterbi(x, weights, mask):
    best, pointers, stay = weights[0] + x[0], [], torch.arange(x.shape[2], device=device)
    for scores, live in zip(x[1:], mask[1:, :, None]):
        top, origin = (best[:, :, None] + weights[2:]).max(1)
        best = torch.where(live, top + scores, best)
        pointers.append(torch.where(live, origin, stay))
    path = [(best + weights[1]).argmax(1, keepdim=True)]
    for origin in reversed(pointers):
        path.append(origin.gather(1, path[-1]))
    return (torch.stack(path[::-1])[..., 0] * mask).cpu().numpy()


def crf_train(**size):
    weights = torch.from_numpy(w.transition(size["tags"])).to(device).requires_grad_()

    def step(batch):
        x, y, mask = batch
        loss = _crf_loss(x.requires_grad_(), weights, y, mask)
        torch.autograd.grad(loss, [x, weights])
        return loss.item()

    return step, _sequences(**size)


def crf_decode(**size):
    weights = torch.from_numpy(w.transition(size["tags"])).to(device)
    return torch.inference_mode()(lambda b: _viterbi(b[0], weights, b[2])), _sequences(**size)


def train(loss_of, parameters, batches):
    optimizer = torch.optim.Adam(parameters, 1e-3, fused=True)

    def step(batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, batches


def _classify(net, batches):
    run = maybe_compile(net.to(device))
    batches = [(torch.from_numpy(x).to(device), torch.from_numpy(y[:, 0]).to(device)) for x, y in batches]
    return train(lambda x, y: nn.functional.cross_entropy(run(x), y), net.parameters(), batches)


def mlp_train(batch, width, depth):
    hidden = [m for _ in range(depth) for m in (nn.Linear(width, width), nn.Tanh())]
    return _classify(nn.Sequential(*hidden, nn.Linear(width, 10)), w.labelled(batch, width))


def conv_train(batch, side, width):
    parts, sizes = [], [3, width, 2 * width, 4 * width]
    for before, after in zip(sizes, sizes[1:]):
        parts += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
    net = nn.Sequential(*parts, nn.Flatten(), nn.Linear(sizes[-1] * (side // 8) ** 2, 10))
    return _classify(net.to(memory_format=torch.channels_last), w.labelled(batch, 3, side, side))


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


class Tagger(nn.Module):
    """Runs the LSTM over the padding, time-major, which is cuDNN's fast path."""

    def __init__(self, vocab, width, tags, **_):
        super().__init__()
        self.words, self.lstm = nn.Embedding(vocab, width), nn.LSTM(width, width, bidirectional=True)
        self.out, self.crf = nn.Linear(2 * width, tags), nn.Parameter(torch.from_numpy(w.transition(tags)))

    def forward(self, x):
        return self.out(self.lstm(self.words(x[..., 0]))[0])


def tagger_train(**size):
    net = Tagger(**size).to(device)
    return train(lambda x, y, mask: _crf_loss(net(x), net.crf, y, mask), net.parameters(), _sequences(**size))


def tagger_infer(**size):
    net = Tagger(**size).to(device).eval()
    return torch.inference_mode()(lambda b: _viterbi(net(b[0]), net.crf, b[2])), _sequences(**size)
