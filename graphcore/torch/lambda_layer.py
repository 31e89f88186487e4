"""The lambda layer of LambdaNetworks, with Holocron's interface and parameters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from graphcore.optypes.lambda_position import EPSILON, NEW_STATISTIC_SHARE, apply_lambdas, lambda_layer
from graphcore.torch.operations import operation, refuse_torchscript
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.tensor.shaping import expect_shape, stop_gradient

_SIDES = (2, 3)
_IMAGES = (0, *_SIDES)  # the axes of the batch, the height and the width


class LambdaLayer(nn.Module):
    """Long-range interactions between the pixels of NCHW images, without attention maps.

    Give `r`, an odd window size, for local context, or else `n`, the number of pixels, for global context.
    `dim_k` is the depth of queries and keys, and `dim_u` the intra-depth.
    """

    __prepare_scriptable__ = refuse_torchscript

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim_k: int,
        n: int | None = None,
        r: int | None = None,
        num_heads: int = 4,
        dim_u: int = 1,
    ) -> None:
        if out_channels % num_heads:
            raise ValueError(f"out_channels, {out_channels}, must be a multiple of num_heads, {num_heads}")
        if r is not None and r % 2 == 0:
            raise ValueError(f"r must be odd, not {r}")
        super().__init__()
        self.u, self.num_heads, self.local_contexts = dim_u, num_heads, r is not None
        query_channels, value_channels = dim_k * num_heads, out_channels // num_heads * dim_u
        self.to_q = nn.Conv2d(in_channels, query_channels, 1, bias=False)
        self.to_k = nn.Conv2d(in_channels, dim_k * dim_u, 1, bias=False)
        self.to_v = nn.Conv2d(in_channels, value_channels, 1, bias=False)
        self.norm_q, self.norm_v = nn.BatchNorm2d(query_channels), nn.BatchNorm2d(value_channels)
        if r is not None:
            self.padding, self.R = r // 2, nn.Parameter(torch.randn(dim_k, dim_u, 1, r, r))
        elif n is not None:
            self.pos_emb = nn.Parameter(torch.randn(n, n, dim_k, dim_u))
        else:
            raise ValueError("give r, for local context, or n, the number of pixels, for global context")

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4 or not x.is_floating_point():
            raise ValueError(
                f"the input must be floats of [batch, channels, height, width], not {x.dtype}{list(x.shape)}"
            )
        position, dtype, device = self.R if self.local_contexts else self.pos_emb, x.dtype, x.device.type
        if device != "meta" and torch.is_autocast_enabled(device) and dtype != torch.float64:
            dtype = torch.get_autocast_dtype(device)
        if self._is_stock():
            return self._whole(x, position).to(dtype)
        projected = [self.norm_q(self.to_q(x)), self.to_k(x), self.norm_v(self.to_v(x))]
        return _lambdas(*_widened([*projected, position]), num_heads=self.num_heads)[0].to(dtype)

    def _is_stock(self) -> bool:
        """Whether our kernels do just what the submodules would, which users may replace, freeze, hook or adjust."""
        projections, norms = (self.to_q, self.to_k, self.to_v), (self.norm_q, self.norm_v)
        return (
            all(type(each) is nn.Conv2d and _is_pointwise(each) for each in projections)
            and all(type(each) is nn.BatchNorm2d and _has_defaults(each) for each in norms)
            and self.norm_q.training == self.norm_v.training
            and not any(map(_has_hooks, (*projections, *norms)))
        )

    def _whole(self, x: Tensor, position: Tensor) -> Tensor:
        training, channels = self.norm_q.training, self.to_q.in_channels
        if x.shape[1] != channels:
            raise ValueError(f"the input must have {channels} channels, not {x.shape[1]}")
        if training and x.numel() == channels:
            raise ValueError(f"training needs more than one value for each channel, unlike {list(x.shape)}")
        norms: list[Any] = [self.norm_q, self.norm_v]
        statistics = [buffer for norm in norms for buffer in (norm.running_mean, norm.running_var)]
        weights = [self.to_q.weight, self.to_k.weight, self.to_v.weight]
        weights += [each for norm in norms for each in (norm.weight, norm.bias)]
        # The buffers change before the backward pass, which wants its operands as they were.
        operands = _widened([x, position, *weights, *[buffer.clone() for buffer in statistics]])
        y, *updated = _layer(*operands, num_heads=self.num_heads, training=int(training))
        if training:
            for buffer, new in zip(statistics, updated, strict=True):
                buffer.copy_(new.detach())
            for norm in norms:
                norm.num_batches_tracked.add_(1)
        return y


def _is_pointwise(conv: nn.Conv2d) -> bool:
    is_plain = conv.padding == (0, 0) and conv.groups == 1 and conv.bias is None
    return is_plain and conv.kernel_size == conv.stride == (1, 1)


def _has_defaults(norm: nn.BatchNorm2d) -> bool:
    is_whole = norm.track_running_stats and norm.running_mean is not None and norm.bias is not None
    return is_whole and (norm.eps, norm.momentum) == (EPSILON, NEW_STATISTIC_SHARE)


def _has_hooks(module: nn.Module) -> bool:
    """Pruning and the older weight norms work through these."""
    hooks = module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks
    return any(map(len, hooks))


def _widened(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The kernels take float32 and float64."""
    return [x.float() if x.dtype.itemsize < 4 else x for x in tensors]


@operation("LambdaLayer", _IMAGES, steady_axes=_SIDES)
def _layer(x: Value, position: Value, *weights: Value, num_heads: int, training: int) -> list[Value]:
    projections, affine, statistics = list(weights[:3]), weights[3:7], weights[7:]
    query_norm, value_norm = [*affine[:2], *statistics[:2]], [*affine[2:], *statistics[2:]]
    results = lambda_layer(x, projections, query_norm, value_norm, position, num_heads=num_heads, is_test=not training)
    return results["Out"] + list(map(stop_gradient, results.get("StatisticsOut", [])))


@operation("LambdaLayer.lambdas", _IMAGES, _IMAGES, _IMAGES, steady_axes=_SIDES)
def _lambdas(queries: Value, keys: Value, values: Value, position: Value, *, num_heads: int) -> list[Value]:
    batch, _, height, width = queries.shape
    keys, values = (expect_shape(x, (batch, x.shape[1], height, width)) for x in (keys, values))
    return [apply_lambdas(queries, keys, values, position, num_heads)]
