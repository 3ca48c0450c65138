"""ONNX models of any number of nodes, in the shapes that tend to make a compiler quadratic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from foveal.core.dtypes import Array

INPUT = np.linspace(-1, 1, 4 * 6 * 6, dtype=np.float32).reshape(1, 4, 6, 6)


class _Graph:
    """A graph to which each call adds a node. An operand is a tensor's name, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        inputs, name = list(map(self._name, operands)), f"y{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _name(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return name

    def weights(self, *shape: int) -> Array:
        return self._random.uniform(-0.3, 0.3, shape).astype(np.float32)


_Shape: TypeAlias = Callable[[_Graph, str, int], list[str]]


def _chain(step: Callable[[_Graph, str, int], str], nodes_per_step: int = 1) -> _Shape:
    def build(graph: _Graph, x: str, count: int) -> list[str]:
        for number in range(count // nodes_per_step):
            x = step(graph, x, number)
        return [x]

    return build


def _residual(graph: _Graph, x: str, _: int) -> str:
    # With larger weights, hundreds of blocks would make much of a rounding error.
    mixed = graph("Conv", x, graph.weights(4, 4, 3, 3) / 30, pads=[1] * 4)
    return graph("Add", x, graph("Tanh", mixed))


def _branches(graph: _Graph, x: str, count: int) -> list[str]:
    return [graph("Add", x, graph.weights(6)) for _ in range(count)]


def _constants(graph: _Graph, x: str, count: int) -> list[str]:
    (total,) = _chain(lambda graph, c, _: graph("Neg", c))(graph, graph("Abs", INPUT), count)
    return [graph("Add", x, total)]


def _skips(graph: _Graph, x: str, count: int) -> list[str]:
    """A graph in which, as in a U-Net, every tensor of the first half lives until the second."""
    kept = [x := graph("Softmax", x) for _ in range(count // 2)]
    return _chain(lambda graph, x, _: graph("MatMul", x, kept.pop()))(graph, x, len(kept))


def _slices(graph: _Graph, x: str, count: int) -> list[str]:
    tiled = graph("Tile", x, [count // 2, 1, 1, 1])
    rows = [graph("Slice", tiled, [number], [number + 1]) for number in range(count // 2)]
    return [graph("Sum", *rows)]


SHAPES: dict[str, _Shape] = {
    "residual blocks": _chain(_residual, 3),
    "elementwise": _chain(lambda graph, x, n: graph(("Abs", "Neg")[n % 2], x)),
    "reshapes": _chain(lambda graph, x, n: graph("Reshape", x, [(2, 3)[n % 2], -1])),
    "transposes": _chain(lambda graph, x, _: graph("Transpose", x, perm=[0, 2, 3, 1])),
    "read twice": _chain(lambda graph, x, _: graph("Max", x, graph("Neg", x)), 2),
    "constants": _constants,
    "skip connections": _skips,
    "outputs": _branches,
    "one sum": lambda graph, x, count: [graph("Sum", *_branches(graph, x, count))],
    "one concatenation": lambda graph, x, n: [graph("Concat", *_branches(graph, x, n), axis=1)],
    "slices of one tensor": _slices,
}


def long_model(shape: str, nodes: int) -> bytes:
    graph = _Graph()
    x, *outputs = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, INPUT.shape)
        for name in ("x", *SHAPES[shape](graph, "x", nodes))
    )
    for output in outputs:
        output.type.tensor_type.ClearField("shape")
    whole = helper.make_graph(graph.nodes, shape, [x], outputs, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    content: bytes = model.SerializeToString()
    return content
