"""Shapes and bounds that an op takes as an attribute, or at run time from tensors."""

from collections.abc import Sequence

from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import positive_axis, require_dtype, static_size
from graphcore_ops.primitives.tensor.integers import as_sizes


def read_integers(attr: Sequence[int], vector: Value | None, items: Sequence[Value]) -> tuple[Dim, ...]:
    """The integers that `pass_integers` handed over. The attribute holds -1 for those known only at run time."""
    if vector is not None:
        require_dtype("iu", vector)
        count = static_size(vector.shape)
        require(count is not None, f"the length of {vector} must be known")
        return as_sizes(vector, count or 0)
    if not items:
        return tuple(attr)
    for item in items:
        require_dtype("iu", item)
    stated = attr or [-1] * len(items)
    return tuple(as_sizes(item, 1)[0] if known == -1 else known for known, item in zip(stated, items, strict=True))


def read_shape(attr: Sequence[int], vector: Value | None = None, items: Sequence[Value] = ()) -> Shape:
    """`read_integers` for sizes, none of which may be negative."""
    dims = read_integers(attr, vector, items)
    require(all(dim >= 0 for dim in dims if isinstance(dim, int)), f"the sizes {list(dims)} must not be negative")
    return dims


def batch_size_like(x: Value, shape: Sequence[int], source: int, target: int) -> Shape:
    """`shape`, with the size of the axis `source` of `x` on its axis `target`."""
    target = positive_axis(target, len(shape))
    return *read_shape(shape[:target]), x.shape[positive_axis(source, x.ndim)], *read_shape(shape[target + 1 :])


def read_pieces(attr: Sequence[int], pieces: Sequence[Value]) -> tuple[Dim, ...]:
    """The attribute, unless it comes in tensors: all in one, or an item in each."""
    return tuple(size for piece in pieces for size in read_integers((), piece, ())) or tuple(attr)
