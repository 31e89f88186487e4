"""The lambda layer's position term. cuBLAS turns the queries into weights, which then meet the values.

With global context that is a matrix product too. A local window slides, which takes kernels of our own.
"""

from collections.abc import Iterator
from typing import Any

from graphcore_ops.cuda.launch import for_each, kernels
from graphcore_ops.cuda.matmul.product import matmul
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.lambda_position import require_fit

# Images go through together, as many as keep their weights within this many bytes.
_WEIGHT_BYTES = 1 << 28
# A thread sums for this many value channels: RUN in lambda_position.cu.
_RUN = 8


class _Term:
    """The sizes of one call. Weights are made again for the gradient, which is cheaper than keeping them."""

    def __init__(self, xp: ArrayModule, queries: Array, position: Array, values: Array) -> None:
        self.xp, self.position, self.side = xp, position, len(position)
        (self.batch, self.heads, self.k, self.height, self.width), (self.v, self.u) = queries.shape, values.shape[1:3]
        self.pixels = self.height * self.width

    def groups(self, entries: int) -> Iterator[slice]:
        """Slices of the batch, if each head has `entries` weights for each pixel."""
        images = max(1, _WEIGHT_BYTES // max(1, self.heads * self.pixels * entries * self.position.itemsize))
        return (slice(start, start + images) for start in range(0, self.batch, images))


class _Local(_Term):
    """Weights are [(image, head), (tap, u), pixel]."""

    def _launch(self, name: str, count: int, *arrays: Array) -> None:
        sizes = (self.heads, self.v, self.u, self.height, self.width, self.side)
        for_each(kernels(self.xp, "lambda_position", self.position.dtype)(name), count, *sizes, *arrays)

    def _table(self) -> Any:
        return self.position.swapaxes(2, 3).reshape(self.side * self.side * self.u, self.k)

    def forward(self, queries: Array, values: Array, y: Array) -> None:
        table, per_image = self._table(), self.heads * -(-self.v // _RUN) * self.pixels
        for group in self.groups(len(table)):
            weights = matmul(self.xp, table, queries[group].reshape(-1, self.k, self.pixels))
            self._launch("gather", len(y[group]) * per_image, weights, values[group], y[group])

    def backward(self, g: Array, queries: Array, values: Array, d_queries: Array, d_values: Array) -> Any:
        table, per_image = self._table(), self.u * -(-self.v // _RUN) * self.pixels
        d_table = self.xp.zeros(table.shape, table.dtype)
        for group in self.groups(len(table)):
            own = queries[group].reshape(-1, self.k, self.pixels)
            weights = matmul(self.xp, table, own)
            self._launch("scatter", len(g[group]) * per_image, weights, g[group], d_values[group])
            self._launch("correlate", weights.size, g[group], values[group], weights)
            d_queries[group] = matmul(self.xp, table.T, weights).reshape(-1, *queries.shape[1:])
            d_table += (weights @ own.swapaxes(1, 2)).sum(0)
        return d_table.reshape(self.side, self.side, self.u, self.k).swapaxes(2, 3).copy()


class _Global(_Term):
    """Weights are [pixel, (image, head), (u, context pixel)], and products with values go image by image."""

    def _table(self) -> Any:
        return self.position.transpose(0, 2, 3, 1).reshape(self.pixels, self.k, self.u * self.pixels)

    def _by_pixel(self, queries: Array) -> Any:
        return queries.reshape(-1, self.k, self.pixels).transpose(2, 0, 1)

    def _by_image(self, weights: Array) -> Any:
        return weights.reshape(self.pixels, -1, self.heads, self.u * self.pixels).transpose(1, 2, 0, 3)

    def _context(self, values: Array) -> Any:
        return values.reshape(-1, 1, self.v, self.u * self.pixels)

    def forward(self, queries: Array, values: Array, y: Array) -> None:
        table = self._table()
        for group in self.groups(self.u * self.pixels):
            weights = self._by_image(self._by_pixel(queries[group]) @ table)
            y[group] = matmul(self.xp, self._context(values[group]), weights.swapaxes(2, 3)).reshape(y[group].shape)

    def backward(self, g: Array, queries: Array, values: Array, d_queries: Array, d_values: Array) -> Any:
        table = self._table()
        d_table = self.xp.zeros(table.shape, table.dtype)
        for group in self.groups(self.u * self.pixels):
            own, incoming = self._by_pixel(queries[group]), g[group].reshape(-1, self.heads, self.v, self.pixels)
            d_values[group] = (incoming @ self._by_image(own @ table)).sum(1).reshape(values[group].shape)
            d_weights = matmul(self.xp, incoming.swapaxes(2, 3), self._context(values[group])).transpose(2, 0, 1, 3)
            d_weights = d_weights.reshape(self.pixels, -1, self.u * self.pixels)
            d_queries[group] = (d_weights @ table.swapaxes(1, 2)).transpose(1, 2, 0).reshape(queries[group].shape)
            d_table += own.swapaxes(1, 2) @ d_weights
        return d_table.reshape(self.pixels, self.k, self.u, self.pixels).transpose(0, 3, 1, 2).copy()


def lambda_position(xp: ArrayModule, queries: Array, position: Array, values: Array, *, local: bool) -> Any:
    require_fit(queries, position, values, local)
    y = xp.empty((*queries.shape[:2], values.shape[1], *queries.shape[3:]), queries.dtype)
    if y.size:
        (_Local if local else _Global)(xp, queries, position, values).forward(queries, xp.ascontiguousarray(values), y)
    return y


def lambda_position_backward(
    xp: ArrayModule, g: Array, queries: Array, position: Array, values: Array, *, local: bool
) -> Any:
    require_fit(queries, position, values, local)
    require(g.shape == (*queries.shape[:2], values.shape[1], *queries.shape[3:]), "the gradient does not fit")
    if not g.size:
        return tuple(xp.zeros(operand.shape, g.dtype) for operand in (queries, position, values))
    d_queries, d_values = xp.empty(queries.shape, g.dtype), xp.empty(values.shape, g.dtype)
    term = (_Local if local else _Global)(xp, queries, position, values)
    d_position = term.backward(xp.ascontiguousarray(g), queries, xp.ascontiguousarray(values), d_queries, d_values)
    return d_queries, d_position, d_values
