"""A computation as an ONNX model: its inputs and outputs, its weights, and its files."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from graphcore import __version__
from graphcore.errors import fail
from graphcore.formats.folders import Create
from graphcore.formats.onnx.builder import OPSET, Graph, Node, Tensor, element_type
from graphcore.formats.onnx.rules.sequences import lengths_of, offsets_of
from graphcore.formats.onnx.translation import Known, Translator, simplified
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array
from graphcore_runtime.computation import Computation, LoDValue

# A protobuf message holds less than 2 GiB. With more bytes of tensors than this, they go into a file of their own.
LARGEST_EMBEDDED = 2**31 - 2**26
_SMALLEST_EXTERNAL = 1024  # bytes. Shape inference reads only the constants that are in the model.
_ALIGNMENT = 2**16  # so that a runtime can map external tensors into memory

Dims = Sequence[Any]
_Pieces = list[bytes | memoryview]


def _part_names(name: str, x: LoDValue) -> list[str]:
    """The names of a tensor and of the lengths at each level of its LoD."""
    levels = [""] if len(x.lod) == 1 else [f".{level}" for level in range(len(x.lod))]
    return [name, *[f"{name}.lengths{level}" for level in levels]]


class Model:
    """The translated graph. It can be written if there are no `obstacles`."""

    def __init__(self, computation: Computation, output_names: Sequence[str]) -> None:
        computation = simplified(computation._replace(writes=()))
        fetches = list(zip(output_names, computation.fetches, strict=True))
        names = [part for name, x in dict([*computation.feeds, *fetches]).items() for part in _part_names(name, x)]
        self._require_usable(names)
        g = self._g = Translator(names)
        self._inputs: list[tuple[Tensor, Dims]] = []
        self._weights: dict[str, tuple[str, int]] = {}  # the variable, and which of its tensor and offsets
        known: Known = {}
        for name, x in computation.feeds:
            self._feed(name, x, known)
        for name, x in computation.reads:
            for part, symbol in enumerate((x.value, *x.lod)):
                known[symbol] = g.value(symbol.dtype, name=name if _is_text(name) else "")
                self._weights[known[symbol].name] = name, part
        g.translate(computation.nodes(), known)
        feeds = dict(computation.feeds)
        self._outputs = [each for name, x in fetches for each in self._fetch(name, x, known, feeds)]
        self.obstacles = g.obstacles

    @staticmethod
    def _require_usable(names: list[str]) -> None:
        for name, count in Counter(names).items():
            if not _is_text(name):
                raise fail(f"cannot export {name!r}: an ONNX name must be Unicode text")
            if count > 1:
                raise fail(f"cannot export: {name!r} would name both a variable and another one's lengths")

    def _feed(self, name: str, x: LoDValue, known: Known) -> None:
        g = self._g
        known[x.value] = Tensor(g, name, x.value.dtype, symbol=x.value)
        levels = [Tensor(g, each, INDEX) for each in _part_names(name, x)[1:]]
        self._inputs += [(known[x.value], x.value.shape), *[(lengths, [None]) for lengths in levels]]
        for symbol, lengths, members in zip(x.lod, levels, [*levels[1:], known[x.value]], strict=False):
            g.label, offsets = lengths.name, offsets_of(g, lengths)
            wrong = g.Concat(lengths < 0, ~g.Equal(offsets[-1:], members.size()), axis=0)
            known[symbol] = g.unless(wrong, "the lengths are negative or do not add up to the rows", offsets)

    def _fetch(self, name: str, x: LoDValue, known: Known, feeds: Mapping[str, LoDValue]) -> list[tuple[Tensor, Dims]]:
        g, names = self._g, _part_names(name, x)
        if name in feeds:  # the very input, since nothing recomputes what is fed
            return [each for each in self._inputs if each[0].name in names]
        g.label = "output"
        parts = [known[x.value], *[lengths_of(known[level]) for level in x.lod]]
        return list(zip(map(g.rename, parts, names), [x.value.shape, *[[None]] * len(x.lod)], strict=True))

    def write(self, create: Create, file: str, state: Mapping[str, Sequence[Array]]) -> None:
        """`state` has each variable's tensor, and then its offsets. Large weights go into `file` + ".data"."""
        nodes, used = _live(self._g.nodes, [x.name for x, _ in self._outputs])
        inputs, outputs = ([_described(*each) for each in ends] for ends in (self._inputs, self._outputs))
        model = helper.make_model_gen_version(
            helper.make_graph(nodes, "graphcore", inputs, outputs),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="graphcore",
            producer_version=__version__,
        )
        arrays = {name: state[variable][part] for name, (variable, part) in self._weights.items() if name in used}
        arrays |= {name: array for name, array in self._g.constants.items() if name in used}
        if sum(array.nbytes for array in arrays.values()) + model.ByteSize() > LARGEST_EMBEDDED:
            large = {name: arrays.pop(name) for name in list(arrays) if arrays[name].nbytes >= _SMALLEST_EXTERNAL}
            model.graph.initializer.extend(_write_external(create, f"{file}.data", large))
        with create(file) as stream:
            stream.writelines(_serialized(model, arrays))


def _is_text(name: str) -> bool:
    return bool(name) and "\0" not in name and name.encode(errors="ignore").decode() == name


def _described(x: Tensor, dims: Dims) -> onnx.ValueInfoProto:
    """Each unknown size has a name of its own, since a runtime may take those of one name to be equal."""
    return _typed(x, [dim if isinstance(dim, int) else f"{x.name}.dim{axis}" for axis, dim in enumerate(dims)])


def _typed(x: Tensor, shape: Dims | None) -> onnx.ValueInfoProto:
    describe = helper.make_tensor_sequence_value_info if x.is_sequence else helper.make_tensor_value_info
    return describe(x.name, element_type(x.dtype), shape)


def _live(nodes: Sequence[Node], wanted: Iterable[str]) -> tuple[list[onnx.NodeProto], Collection[str]]:
    """The nodes that the wanted values depend on, and the names that those and their subgraphs read."""
    used, kept = set(wanted), []
    for node in reversed(nodes):
        if not used.isdisjoint(node.outputs):
            attrs = dict(node.attrs)
            for key, graph in node.attrs.items():
                if isinstance(graph, Graph):
                    inner, read = _live(graph.nodes, [x.name for x in graph.outputs])
                    shapes = [[None] * rank for rank in graph.ranks]
                    ends = [_typed(*pair) for pair in itertools.zip_longest([*graph.inputs, *graph.outputs], shapes)]
                    attrs[key] = helper.make_graph(inner, key, ends[: len(graph.inputs)], ends[len(graph.inputs) :])
                    used.update(read)
            used.update(node.inputs)
            kept.append(helper.make_node(node.op_type, node.inputs, node.outputs, node.name, **attrs))
    return kept[::-1], used


# Tensors are written straight from their arrays. Going through onnx's messages would hold four copies of them.


def _without_data(name: str, array: Array) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, dims=array.shape, data_type=element_type(array.dtype))


def _raw_data(array: Array) -> memoryview:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def _serialized(model: onnx.ModelProto, arrays: Mapping[str, Array]) -> _Pieces:
    """`model` with the arrays as initializers. Its graph is taken out of it."""
    graph: _Pieces = [model.graph.SerializeToString()]
    for name, array in arrays.items():
        data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [_raw_data(array)])
        tensor = [_without_data(name, array).SerializeToString(), *data]
        graph += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
    model.ClearField("graph")
    return [model.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _field(number: int, contents: _Pieces) -> _Pieces:
    """Protobuf's form for bytes or a message, in a field below 16: a tag, and the length at 7 bits to a byte."""
    length = sum(map(len, contents))
    *low, high = [length >> shift & 0x7F for shift in range(0, length.bit_length() or 1, 7)]
    return [bytes([number << 3 | 2, *[bits | 0x80 for bits in low], high]), *contents]


def _write_external(create: Create, file: str, arrays: Mapping[str, Array]) -> Iterator[onnx.TensorProto]:
    with create(file) as stream:
        for name, array in arrays.items():
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            tensor = _without_data(name, array)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", file), ("offset", stream.tell()), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            stream.write(_raw_data(array))
            yield tensor
