"""What of `fluid.transpiler` has nothing to do with parameter servers."""

from graphcore.fluid.compat.inert import memory_optimize as memory_optimize
from graphcore.fluid.compat.inert import release_memory as release_memory
