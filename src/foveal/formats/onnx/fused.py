"""The operators that ONNX Runtime's optimiser fuses. Foveal splits them, to fuse them itself."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from foveal.core.dtypes import INT32
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx import matrix, normalization, windows
from foveal.formats.onnx.elementwise import converts as elementwise_converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import require
from foveal.ops.nn import activation, elementwise, movement, norms, reduction

converts = Converters()

_Activation: TypeAlias = Literal[
    "",
    "Clip",
    "Elu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
    "ThresholdedRelu",
]
_OPSET_OF_ACTIVATIONS = 10
"""The last opset in which the limits of `Clip` are attributes."""


def _activated(x: Value, name: _Activation, attributes: Mapping[str, float | None]) -> Value:
    """`x` through the converter of the named activation, if there is a name."""
    if not name:
        return x
    given = {key: value for key, value in attributes.items() if value is not None}
    result = elementwise_converters.find(name, _OPSET_OF_ACTIVATIONS).bind(["x"], given, {})(x)
    assert isinstance(result, Value)
    return result


def _sum(*terms: Value | None) -> Value:
    """The sum of the terms that are present."""
    return functools.reduce(functools.partial(apply, elementwise.add), filter(None, terms))


converts.add(
    {
        "com.microsoft.BiasGelu": lambda x, bias: apply(activation.gelu, _sum(x, bias)),
        "com.microsoft.Gelu": lambda x: apply(activation.gelu, x),
    }
)


@converts("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return apply(activation.gelu, _sum(x, bias), approximate=True)


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return apply(elementwise.multiply, x, apply(activation.sigmoid, Traced(x) * alpha))


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: _Activation = "",
    activation_params: Sequence[float] = (),
    auto_pad: windows.AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    conv = windows.Convolution(auto_pad, dilations, group, kernel_shape, pads, strides)
    sums = conv(x, weights, bias)
    require(not addend or addend.shape == sums.shape, f"z must have the shape {sums.shape}")
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    require(len(activation_params) <= len(names), "an activation takes two parameters at most")
    attributes = dict(zip(names, activation_params, strict=False))
    return _activated(_sum(sums, addend), activation, attributes)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: _Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    product = matrix.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    attributes = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(product, activation, attributes)


@converts("com.microsoft.TransposeMatMul")
@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Value:
    product = idioms.matmul(_operand(a, transA, transBatchA), _operand(b, transB, transBatchB))
    return apply(elementwise.multiply, product, alpha)


def _operand(x: Value, is_transposed: int, has_rows_first: int) -> Value:
    """One side of a fused product, transposed as its attributes say."""
    if has_rows_first and x.rank > 2:
        x = apply(movement.transpose, x, (*range(1, x.rank - 1), 0, x.rank - 1))
    return idioms.swap_last_axes(x) if is_transposed and x.rank > 1 else x


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    output_count: int,
) -> list[Value]:
    """The layer norm of a residual sum. Further outputs are the statistics, and that sum."""
    total = _sum(x, skip, bias)
    results = normalization.layer_normalization(
        total, gamma, beta, epsilon=epsilon, output_count=output_count
    )
    return [*results, total][:output_count]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    output_count: int,
) -> list[Value]:
    """As `skip_layer_normalization`, with an RMS norm, and so with zero for the mean."""
    total = _sum(x, skip, bias)
    result, gain = normalization.rms_normalization(total, gamma, epsilon=epsilon, output_count=2)
    return [result, idioms.filled(gain.shape, 0, gain.dtype), gain, total][:output_count]


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
    output_count: Literal[1, 2, 3],
) -> list[Value]:
    """The layer norm of BERT's summed embeddings, the ones in each row of `mask`, and that sum.

    `mask_index_type` serves only ONNX Runtime's inference of shapes.
    """
    require(input_ids.rank == 2, f"input_ids must be batch x length, not {input_ids.shape}")
    require(word_embedding and position_embedding, "words and positions need their embeddings")
    require(bool(segment_ids) == bool(segment_embedding), "segments need ids and an embedding")
    batch, length = input_ids.shape
    lookups = (
        (word_embedding, input_ids),
        (position_embedding, position_ids or idioms.counting(length, INT32)),
        (segment_embedding, segment_ids),
    )
    total = _sum(*(idioms.rows_of(table, ids) for table, ids in lookups if table and ids))
    lengths = (
        apply(reduction.sum, Traced(mask) == 1, 1) if mask else idioms.filled([batch], 0, INT32)
    )
    normal = apply(norms.layer_norm, total, gamma, beta, epsilon=epsilon)
    return [normal, idioms.as_type(lengths, INT32), total][:output_count]
