"""The value graph and its primitives: each one's shape rule, gradient and kernels."""

# The operators of Value and Size find these primitives by name.
from graphcore_ops import elementwise as elementwise
from graphcore_ops import lists as lists
from graphcore_ops import matmul as matmul
from graphcore_ops import reduction as reduction
from graphcore_ops import sizes as sizes
