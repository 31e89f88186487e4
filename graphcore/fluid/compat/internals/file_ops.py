"""The ops that read and write tensor files, which scripts append by hand as Fluid's `io` module did.

Each becomes a Python call. They are no op types, so no saved model can make a run touch a file.
"""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcore.errors import fail, unsupported
from graphcore.formats.folders import reading, saving
from graphcore.formats.paddle.tensors import read_tensor, write_tensor
from graphcore.optypes.control.callbacks import UserCode
from graphcore.program.block import Block
from graphcore.program.operator import Operator
from graphcore_runtime.state.tensor import LoDTensor


def _path(op: Operator, *known: str) -> tuple[str, str]:
    if others := [name for name, attr in op.attrs.items() if attr and name not in ("file_path", *known)]:
        raise unsupported(f"{op.type}'s {others[0]}")
    folder, name = os.path.split(op.attr("file_path"))
    return folder or ".", name


def _load(op: Operator) -> Mapping[str, Any]:
    folder, name = _path(op, "load_as_fp16")
    declared = [op.block.var(each).layout for each in op.output("Out")]
    dtype = np.dtype("float16") if op.attrs.get("load_as_fp16") else None
    layouts = [each._replace(shape=each.shape or (None,), dtype=dtype or each.dtype) for each in declared]

    def read() -> list[LoDTensor]:
        with reading(folder) as files, files.open(name) as opened:
            tensors = [read_tensor(opened)[0] for _ in layouts]
            if opened.remaining:
                raise fail(f"{name!r} holds more than the {len(layouts)} tensors asked for")
        return tensors

    return {"code": UserCode(read, None, layouts, list(layouts), [])}


def _save(op: Operator) -> Mapping[str, Any]:
    (folder, name), overwrite = _path(op, "overwrite"), op.attrs.get("overwrite", True)

    def write(*tensors: LoDTensor) -> None:
        if not overwrite and os.path.exists(os.path.join(folder, name)):
            raise fail(f"{name!r} exists, and overwrite is off")
        with saving(folder) as create, create(name) as stream:
            for tensor in tensors:
                write_tensor(stream, tensor)

    return {"code": UserCode(write, None, [], [], [])}


Block.python_ops.update(load=_load, load_combine=_load, save=_save, save_combine=_save)
