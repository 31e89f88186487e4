"""Lets `import paddle.batch` work. That puts this module in the function's place, so it can be called too."""

import sys
import types

from graphcore.fluid.io.decorators import batch as batch


class _Callable(types.ModuleType):
    __call__ = staticmethod(batch)


sys.modules[__name__].__class__ = _Callable
