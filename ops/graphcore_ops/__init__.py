"""The value graph and its primitives: each one's shape rule, gradient and kernels."""

# The operators of Value and Size find these primitives by name.
from graphcore_ops.ir import sizes as sizes
from graphcore_ops.primitives.control import lists as lists
from graphcore_ops.primitives.elementwise import basic as basic
from graphcore_ops.primitives.matmul import product as product
from graphcore_ops.primitives.tensor import reduction as reduction
