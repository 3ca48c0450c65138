"""Folds batch normalisation into the weights of the layer before it."""

from __future__ import annotations

import numpy as np

from foveal.core.arrays import IdentityMemo
from foveal.core.dtypes import FLOAT32, Array
from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value, constant
from foveal.ops.definition import AnyOperator
from foveal.ops.nn.convolution import conv, conv2d, depthwise_conv2d
from foveal.ops.nn.elementwise import multiply
from foveal.ops.nn.matrix import dense
from foveal.ops.nn.norms import batch_norm
from foveal.ops.nn.transposed import conv2d_transpose, conv_transpose

_OUTPUT_AXIS_OF_WEIGHTS: dict[AnyOperator, int] = {
    conv: 0,
    conv2d: 0,
    conv2d_transpose: 0,
    conv_transpose: 0,
    depthwise_conv2d: 2,
    dense: 0,
}
_finite: IdentityMemo[bool] = IdentityMemo()


def fold_batch_norm(graph: Graph) -> Graph:
    """Folds each batch norm that is the only reader of a float32 layer with constant weights."""

    def fold(norm: Node, original: Node) -> Value | None:
        if norm.operator is not batch_norm or not graph.has_one_use(original.arguments["x"]):
            return None
        given = norm.arguments
        x: Value = given["x"]
        layer = x.producer
        if not layer or layer.operator not in _OUTPUT_AXIS_OF_WEIGHTS:
            return None
        if given["axis"] % x.rank != x.rank - 1 or x.dtype is not FLOAT32:
            return None
        parameters = [given[name] for name in ("mean", "variance", "gamma", "beta")]
        weights, bias = layer.arguments["weights"], layer.arguments["bias"]
        if not all(v.is_constant and not v.quantization for v in (weights, bias, *parameters) if v):
            return None
        mean, variance, gamma, beta = (value.data.astype(np.float64) for value in parameters)
        others = [a for a in range(weights.rank) if a != _OUTPUT_AXIS_OF_WEIGHTS[layer.operator]]
        with np.errstate(all="ignore"):
            gain = gamma / np.sqrt(variance + given["epsilon"])
            # As a node, the product is computed once for all input shapes.
            scaled = apply(multiply, weights, np.expand_dims(gain, others).astype(np.float32))
            shift = (((bias.data if bias else 0) - mean) * gain + beta).astype(np.float32)
        # Infinite weights of both signs would sum to NaN, where the original gave an infinity.
        if not (_is_finite(scaled.data) and np.isfinite(shift).all()):
            return None
        return layer.changed(weights=scaled, bias=constant(shift)).output

    return graph.rewritten(fold) if batch_norm in graph.operators else graph


def _is_finite(weights: Array) -> bool:
    """Whether all weights are finite. It is memoised, as each input shape asks again."""
    return _finite.about(weights) or _finite.note(bool(np.isfinite(weights).all()), weights)
