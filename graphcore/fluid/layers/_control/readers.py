"""Readers that feed a program from within, as `fluid.io.PyReader(iterable=False)` does."""

from collections.abc import Sequence

from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail
from graphcore.fluid.io.reader import PyReader
from graphcore.fluid.layers._tensor.inputs import declare_input
from graphcore.program import names
from graphcore.program.program import default_main_program
from graphcore.program.variable import Variable
from graphcore_runtime.places import Place


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[DTypeSpec],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> PyReader:
    """A reader of batches with these shapes. `read_file` gives its variables."""
    levels = [0] * len(shapes) if lod_levels is None else lod_levels
    if not len(shapes) == len(dtypes) == len(levels):
        raise fail(f"py_reader has {len(shapes)} shapes, {len(dtypes)} dtypes and {len(levels)} lod_levels")
    stem = names.generate("read_file")
    variables = [
        declare_input(names.generate(stem + ".tmp"), *declared, stop_gradient=True)
        for declared in zip(shapes, dtypes, levels, strict=True)
    ]
    return create_py_reader_by_data(capacity, variables)


def create_py_reader_by_data(
    capacity: int, feed_list: Sequence[Variable], name: str | None = None, use_double_buffer: bool = True
) -> PyReader:
    """A reader for these variables. It feeds the program once `read_file` has been called on it."""
    reader = PyReader(feed_list, capacity)
    reader.iterable = False
    return reader


def read_file(reader: PyReader) -> Variable | list[Variable]:
    """The reader's variables, which each run fills with its next batch."""
    reader.attach(default_main_program())
    return reader.variables[0] if len(reader.variables) == 1 else list(reader.variables)


def double_buffer(reader: PyReader, place: Place | None = None, name: str | None = None) -> PyReader:
    """The same reader: every one reads ahead already."""
    return reader
