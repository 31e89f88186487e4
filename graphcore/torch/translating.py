"""Puts standard ONNX in place of the nodes that name our operations, in a model that PyTorch has exported."""

import contextlib
import io

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from graphcore.formats.onnx.builder import OPSET as OPSET
from graphcore.formats.onnx.model import Model
from graphcore.torch.operations import BRIDGES
from graphcore_ops.primitives.tensor.creation import placeholder
from graphcore_runtime.computation import Computation, LoDValue


def translate(model: ir.Model, domain: str) -> None:
    """Each node of `domain` gets a function of its own, since translations depend on shapes. Those are then inlined."""
    for node in model.graph.all_nodes():
        if node.domain == domain:
            node.overload = node.name
            function = ir.Function(domain, node.op_type, node.overload, graph=_body(node), attributes=[])
            model.functions[function.identifier()] = function
    InlinePass()(model)
    model.opset_imports.pop(domain, None)


def _body(node: ir.Node) -> ir.Graph:
    graph = ir.from_proto(_translated(node)).graph
    for value in graph.initializers.values():  # a function may have none
        graph.insert_before(graph[0], constant := ir.node("Constant", [], {"value": value.const_value}))
        value.replace_all_uses_with(constant.outputs[0])
    graph.initializers.clear()
    return graph


def _translated(node: ir.Node) -> onnx.ModelProto:
    shapes = [tuple(dim if isinstance(dim, int) else None for dim in x.shape) for x in node.inputs]
    inputs = [placeholder(shape, x.dtype.numpy()) for shape, x in zip(shapes, node.inputs, strict=True)]
    outputs = BRIDGES[node.op_type].function(*inputs, **{name: x.as_int() for name, x in node.attributes.items()})
    feeds = tuple((f"input{position}", LoDValue(x)) for position, x in enumerate(inputs))
    computation = Computation(feeds=feeds, fetches=tuple(map(LoDValue, outputs)))
    model, file = Model(computation, [f"output{position}" for position in range(len(outputs))]), io.BytesIO()
    if model.obstacles:
        raise NotImplementedError(f"{node.op_type} cannot be exported to ONNX: it needs {model.obstacles[0][1]}")
    model.write(lambda _: contextlib.nullcontext(file), "", {})
    return onnx.load_from_string(file.getvalue())
