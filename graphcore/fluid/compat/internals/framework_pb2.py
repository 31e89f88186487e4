"""What scripts use of `fluid.proto.framework_pb2`: the header of a saved tensor, and the numbers of types."""

import functools
import types

from graphcore import dtypes
from graphcore.formats.paddle.schema import new_message

VarType = types.SimpleNamespace(TensorDesc=functools.partial(new_message, "Tensor"), **dtypes.VarType.__members__)
