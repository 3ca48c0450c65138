"""Writes a float ONNX classifier as TFLite, so that LiteRT can run the very same network."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from foveal.core.dtypes import Array

_ACTIVATIONS: dict[tuple[float, float], str] = {(0, np.inf): "RELU", (0, 6): "RELU6"}


def as_tflite(path: Path, batch: int = 1) -> bytes:
    """The model as TensorFlow's converter would write it: channels last, activations fused.

    It raises `NotImplementedError` for any layer that is not in a ResNet or a MobileNet.
    """
    graph = onnx.load(path).graph
    if unknown := {node.op_type for node in graph.node if not hasattr(_Writer, _rule(node))}:
        raise NotImplementedError(f"no translation to TFLite for {', '.join(sorted(unknown))}")
    writer = _Writer(graph, batch)
    for node in graph.node:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        writer.tensors[node.output[0]] = getattr(writer, _rule(node))(*node.input, **attributes)
    return writer.finish(graph.output[0].name)


def _rule(node: onnx.NodeProto) -> str:
    return f"write_{node.op_type.lower()}"


class _Writer:
    """A TFLite model in the making. Each `write_` method adds a node, and returns its result."""

    def __init__(self, source: onnx.GraphProto, batch: int) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self._graph], buffers=[schema.BufferT()]
        )
        self._weights = {each.name: numpy_helper.to_array(each) for each in source.initializer}
        (image,) = source.input
        _, channels, height, width = (d.dim_value for d in image.type.tensor_type.shape.dim)
        self._graph.inputs = [self._tensor([batch, channels, height, width], name=image.name)]
        inputs = [*self._graph.inputs, self._constant(np.array([0, 2, 3, 1], np.int32))]
        self.tensors = {
            image.name: self._layer("TRANSPOSE", inputs, [batch, height, width, channels])
        }

    def finish(self, output: str) -> bytes:
        self._graph.outputs = [self.tensors[output]]
        self._graph.tensors[self.tensors[output]].name = output
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _tensor(self, shape: Sequence[int], **fields: Any) -> int:
        self._graph.tensors.append(schema.TensorT(shape=list(shape), **fields))
        return len(self._graph.tensors) - 1

    def _constant(self, array: Array) -> int:
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        element = getattr(schema.TensorType, array.dtype.name.upper())
        return self._tensor(array.shape, type=element, buffer=len(self._model.buffers) - 1)

    def _shape(self, tensor: int) -> list[int]:
        return list(self._graph.tensors[tensor].shape)

    def _layer(
        self, name: str, inputs: list[int], shape: Sequence[int], options: str = "", **fields: Any
    ) -> int:
        code, codes = getattr(schema.BuiltinOperator, name), self._model.operatorCodes
        codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        layer = schema.OperatorT(len(codes) - 1, inputs, [result := self._tensor(shape)])
        if options:
            layer.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            layer.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self._graph.operators.append(layer)
        return result

    def _windows(
        self, x: str, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int]
    ) -> tuple[int, list[int], dict[str, int]]:
        """The input as the layer takes it, the shape before the channels, and the options."""
        source, (top, left, bottom, right) = self.tensors[x], pads
        batch, height, width, channels = self._shape(source)
        padded = [height + top + bottom, width + left + right]
        sides = [(n - k) // s + 1 for n, k, s in zip(padded, kernel, strides, strict=True)]
        is_same = max(strides) == 1 and sides == [height, width] and (top, left) == (bottom, right)
        if any(pads) and not is_same:
            widths = self._constant(
                np.array([0, 0, top, bottom, left, right, 0, 0], "i4").reshape(4, 2)
            )
            source = self._layer("PAD", [source, widths], [batch, *padded, channels])
        padding = schema.Padding.SAME if is_same else schema.Padding.VALID
        options = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
        return source, [batch, *sides], options

    def write_conv(
        self, x: str, w: str, b: str, *, group: int, strides: list[int], pads: list[int], **_: Any
    ) -> int:
        weights = self._weights[w]
        source, shape, options = self._windows(x, weights.shape[2:], strides, pads)
        name, kind, order = (
            ("CONV_2D", "Conv2D", (0, 2, 3, 1))
            if group == 1
            else ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 2, 3, 0))
        )
        options |= {"depthMultiplier": 1} if group > 1 else {}
        constants = map(self._constant, (weights.transpose(order), self._weights[b]))
        return self._layer(name, [source, *constants], [*shape, len(weights)], kind, **options)

    def write_maxpool(
        self, x: str, *, kernel_shape: list[int], strides: list[int], pads: list[int], **_: Any
    ) -> int:
        # Padding with zeros is right after a ReLU.
        source, shape, options = self._windows(x, kernel_shape, strides, pads)
        options |= {"filterHeight": kernel_shape[0], "filterWidth": kernel_shape[1]}
        shape.append(self._shape(source)[-1])
        return self._layer("MAX_POOL_2D", [source], shape, "Pool2D", **options)

    def write_add(self, x: str, y: str) -> int:
        terms = [self.tensors[x], self.tensors[y]]
        return self._layer("ADD", terms, self._shape(terms[0]), "Add")

    def write_relu(self, x: str) -> int:
        return self._activated(x, 0, np.inf)

    def write_clip(self, x: str, low: str, high: str) -> int:
        return self._activated(x, self._weights[low].item(), self._weights[high].item())

    def _activated(self, x: str, low: float, high: float) -> int:
        (layer,) = (each for each in self._graph.operators if each.outputs == [self.tensors[x]])
        activation = getattr(schema.ActivationFunctionType, _ACTIVATIONS[low, high])
        layer.builtinOptions.fusedActivationFunction = activation
        return self.tensors.pop(x)

    def write_reducemean(self, x: str, axes: str, **_: Any) -> int:
        batch, *_sides, channels = self._shape(self.tensors[x])
        inputs = [self.tensors[x], self._constant(np.array([1, 2], np.int32))]
        return self._layer("MEAN", inputs, [batch, channels], "Reducer")

    def write_reshape(self, x: str, shape: str, **_: Any) -> int:
        # The mean has already dropped its axes.
        return self.tensors[x]

    def write_gemm(self, x: str, w: str, b: str, **_: Any) -> int:
        inputs = [self.tensors[x], *(self._constant(self._weights[each]) for each in (w, b))]
        shape = [self._shape(inputs[0])[0], len(self._weights[b])]
        return self._layer("FULLY_CONNECTED", inputs, shape, "FullyConnected")
