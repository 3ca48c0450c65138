"""The sweep's cases for the functions of `fv.nn`, by family."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import foveal as fv
from benchmarks.operators.nodes import Call, Node
from benchmarks.operators.onnx_cases import HALVING, SAME
from benchmarks.operators.operands import Draws, Fed, Size
from foveal.core.dtypes import Array

UNTIMED = {
    "It computes nothing": "col2im grid_anchors reshape",
    "ONNX Runtime has no kernel": "atan2 locally_connected",
    "It is the work of TFLite_Detection_PostProcess, which has a case": "decode_boxes select_boxes",
}


def _channels_first(x: Any) -> Any:
    """An image or a filter in ONNX's layout."""
    if isinstance(x, Fed):
        return Fed(_channels_first(x.value))
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def _on_image(name: str, equivalent: Node, *arguments: Any, **keywords: Any) -> Call:
    return Call(name, equivalent, *arguments, as_onnx=_channels_first, **keywords)


def _onnx_name(name: str) -> str:
    return name.title().replace("_", "")


def _elementwise(s: Size, draw: Draws) -> Iterator[Node]:
    x, y, fraction = (
        draw.normal(*s.nhwc),
        draw.uniform(1, 9, *s.nhwc),
        draw.uniform(-0.9, 0.9, *s.nhwc),
    )
    anywhere = """abs asinh atan ceil cos cosh elu erf exp floor gelu hard_sigmoid hard_swish
        leaky_relu relu round sigmoid sign sin sinh softplus tanh"""
    for names, given in {anywhere: x, "acosh log sqrt": y, "acos asin atanh tan": fraction}.items():
        yield from (Call(name, Node(_onnx_name(name), given), given) for name in names.split())
    yield Call("clip", Node("Clip", x, 0.0, 6.0), x, 0, 6)
    yield Call("rsqrt", Node("Reciprocal", Node("Sqrt", y)), y)
    yield Call("square", Node("Mul", x, x), x)
    yield Call("expm1", Node("Sub", Node("Exp", x), 1.0), x)
    yield Call("log1p", Node("Log", Node("Add", y, 1.0)), y)
    for name in ("add", "divide", "maximum", "minimum", "multiply", "subtract"):
        yield Call(name, Node(name[:3].title(), x, y), x, y)
    slopes, mask = draw.weights(s.channels), draw.mask(*s.nhwc)
    yield Call("prelu", Node("PRelu", x, slopes), x, slopes)
    yield Call("squared_difference", Node("Pow", Node("Sub", x, y), 2.0), x, y)
    yield Call("where", Node("Where", mask, x, y), mask, x, y)
    codes = draw.codes("int8", *s.nhwc)
    yield Call("quantize", Node("QuantizeLinear", x, 0.02, np.int8(0)), x, 0.02)
    quantized = Fed(fv.Quantized(codes.value, 0.02))
    yield Call("dequantize", Node("DequantizeLinear", codes, 0.02), quantized)
    yield Call("dynamic_quantize", Node("DynamicQuantizeLinear", x, outputs=3), x)


def _reductions(s: Size, draw: Draws) -> Iterator[Node]:
    x, logits = draw.uniform(0.9, 1.1, *s.rows), draw.normal(1, s.vocabulary)
    for name in ("max", "mean", "min", "prod", "sum", "sum_squares"):
        equivalent = Node(f"Reduce{_onnx_name(name).removesuffix('s')}", x, [-1], keepdims=0)
        yield Call(name, equivalent, x, -1)
    for name in ("arg_max", "arg_min"):
        yield Call(name, Node(_onnx_name(name), logits, axis=-1, keepdims=0), logits)
    scores = draw.normal(*s.scores)
    yield Call("softmax", Node("Softmax", scores), scores)
    yield Call("log_softmax", Node("LogSoftmax", logits), logits)
    yield Call("cumsum", Node("CumSum", x, 2), x)
    yield Call("cumprod", Node("CumProd", x, 2, version=26), x)
    yield Call("top_k", Node("TopK", logits, [50], outputs=2), logits, 50)


def _norms(s: Size, draw: Draws) -> Iterator[Node]:
    x, row, image = draw.normal(*s.rows), draw.weights(s.width), draw.normal(*s.nhwc)
    planes, channel = _channels_first(image), draw.uniform(0.5, 1, s.channels).value
    yield Call("layer_norm", Node("LayerNormalization", x, row, row), x, row, row)
    yield Call("rms_norm", Node("RMSNormalization", x, row, version=23), x, row)
    yield Call("l2_normalize", Node("LpNormalization", x), x)
    yield Call("lp_normalize", Node("LpNormalization", x, p=1), x, p=1)
    four, groups = [channel] * 4, s.channels // 2
    yield _on_image("batch_norm", Node("BatchNormalization", planes, *four), image, *four)
    equivalent = Node("GroupNormalization", planes, channel, channel, num_groups=groups)
    yield _on_image("group_norm", equivalent, image, channel, channel, groups=groups)
    yield _on_image("local_response_norm", Node("LRN", planes, size=5), image, 5)


def _products(s: Size, draw: Draws) -> Iterator[Node]:
    x, w, bias = draw.normal(s.tokens, s.width), draw.weights(*[s.width] * 2), draw.weights(s.width)
    q, k, v = (draw.normal(*s.by_head) for _ in range(3))
    row, fed, equation = draw.normal(1, s.width), Fed(w), "bhid,bhjd->bhij"
    yield Call("dense", Node("Gemm", x, w, bias, transB=1), x, w, bias)
    yield Call("dense: one row", Node("Gemm", row, w, bias, transB=1), row, w, bias)
    yield Call("gemm", Node("Gemm", x, fed, bias, alpha=0.5), x, fed, bias, alpha=0.5)
    yield Call("matmul", Node("MatMul", x, fed), x, fed)
    yield Call("einsum", Node("Einsum", q, k, equation=equation), equation, [q, k])
    yield Call("attention", Node("Attention", q, k, v, version=23), q, k, v)
    causal = Node("Attention", q, k, v, is_causal=1, version=23)
    yield Call("attention: causal", causal, q, k, v, causal=True)


def _windows(s: Size, draw: Draws) -> Iterator[Node]:
    c, x, signal = s.channels, draw.normal(*s.nhwc), draw.normal(1, 8 * s.tokens, s.channels)
    planes, channels = _channels_first(x), _channels_first(signal)
    for name, given, first, shape in (
        ("conv2d: 3x3", x, planes, (c, 3, 3, c)),
        ("conv2d: 1x1", x, planes, (2 * c, 1, 1, c)),
        ("conv", signal, channels, (c, 7, c)),
    ):
        w = draw.weights(*shape)
        equivalent = Node("Conv", first, _channels_first(w), pads=[n // 2 for n in shape[1:-1]] * 2)
        yield _on_image(name, equivalent, given, w, padding="same")
    w = draw.weights(3, 3, c)
    equivalent = Node("Conv", planes, np.moveaxis(w, -1, 0)[:, None], group=c, **SAME)
    yield _on_image("depthwise_conv2d", equivalent, x, w, padding="same")
    for name, given, first, shape, stride in (
        ("conv2d_transpose", x, planes, (c // 2, 4, 4, c), [2, 2]),
        ("conv_transpose", signal, channels, (c // 2, 16, c), [8]),
    ):
        w = draw.weights(*shape)
        equivalent = Node("ConvTranspose", first, np.moveaxis(w, -1, 0), strides=stride)
        yield _on_image(name, equivalent, given, w, stride=stride[0])
    for name in ("average_pool", "lp_pool", "max_pool"):
        yield _on_image(name, Node(_onnx_name(name), planes, **HALVING), x, 2)
    yield _on_image("l2_pool", Node("Mul", Node("LpPool", planes, **HALVING), 0.5), x, 2)

    def with_maxima(places: Array) -> list[Array]:
        """ONNX gives the maxima too, and counts their places through all the planes."""
        flat = _channels_first(places) + np.arange(c)[:, None, None] * s.side**2
        return [planes.value.ravel()[flat], flat]

    equivalent = Node("MaxPool", planes, outputs=2, **HALVING)
    yield Call("argmax_pool", equivalent, x, 2, within="image", as_onnx=with_maxima)
    corners = np.arange(4 * x.value.size).reshape(1, c, 2 * s.side, -1)[..., ::2, ::2]
    equivalent = Node("MaxUnpool", planes, Fed(corners.copy()), **HALVING)
    yield _on_image("max_unpool", equivalent, x, Fed(np.zeros(s.nhwc, np.int32)), 2)


def _sampling(s: Size, draw: Draws) -> Iterator[Node]:
    x, grid = draw.normal(*s.nhwc), draw.uniform(-1, 1, 1, s.side, s.side, 2)
    planes, count = _channels_first(x), s.boxes // 10
    for mode in ("nearest", "linear"):
        equivalent = Node("Resize", planes, None, [1.0, 1.0, 2.0, 2.0], mode=mode)
        yield _on_image(f"resize: {mode}", equivalent, x, (2 * s.side,) * 2, interpolation=mode)
    yield _on_image("grid_sample", Node("GridSample", planes, grid), x, grid)
    regions = draw.boxes(count, s.side - 1), Fed(np.zeros(count, np.int64))
    bins = Node("RoiAlign", planes, *regions, output_height=7, output_width=7, sampling_ratio=2)
    yield _on_image("roi_align", bins, x, *regions, 7, samples=2)
    rois = Fed(np.pad(regions[0].value, [(0, 0), (1, 0)]))
    yield _on_image("roi_pool", Node("MaxRoiPool", planes, rois, pooled_shape=[7, 7]), x, rois, 7)

    def as_triples(kept: Array) -> Array:
        return np.pad(kept[kept >= 0][:, None], [(0, 0), (2, 0)])

    candidates = Fed(draw.boxes(s.boxes).value[None]), draw.uniform(0, 1, 1, 1, s.boxes)
    equivalent = Node("NonMaxSuppression", *candidates, [100], [0.5])
    yield Call("suppress_boxes", equivalent, *candidates, 0.5, 100, as_onnx=as_triples)


def _movement(s: Size, draw: Draws) -> Iterator[Node]:
    x, y, row = draw.normal(*s.nhwc), draw.normal(*s.nhwc), draw.normal(s.channels)
    planes, half, c = _channels_first(x), s.side // 2, s.channels
    yield Call("broadcast_to", Node("Expand", row, s.nhwc), row, s.nhwc)
    yield Call("concatenate", Node("Concat", x, y, axis=3), [x, y], 3)
    yield Call("pad", Node("Pad", x, [0, 1, 1, 0] * 2), x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    yield Call("tile", Node("Tile", x, [1, 2, 1, 2]), x, (1, 2, 1, 2))
    yield Call("transpose", Node("Transpose", x, perm=[0, 3, 1, 2]), x, (0, 3, 1, 2))
    for name in ("depth_to_space", "space_to_depth"):
        yield _on_image(name, Node(_onnx_name(name), planes, blocksize=2), x, 2)

    def rearranged(name: str, given: Fed, n: int, split: Any, order: Any, joined: Any) -> Call:
        moved = Node("Transpose", Node("Reshape", given, split), perm=order)
        return Call(name, Node("Reshape", moved, joined), given, n)

    t, d, matrix = s.tokens, s.width, draw.normal(s.tokens, s.width)
    phases = 4, half, half, c
    yield rearranged("space_to_batch", x, 2, (half, 2, half, 2, c), (1, 3, 0, 2, 4), phases)
    batch = draw.normal(*phases)
    yield rearranged("batch_to_space", batch, 2, (2, 2, half, half, c), (2, 0, 3, 1, 4), s.nhwc)
    yield rearranged("pack_rows", matrix, 4, (-1, 4, d), (0, 2, 1), (-1, d, 4))
    yield rearranged("pack_columns", matrix, 4, (t, -1, 4), (1, 0, 2), (-1, t, 4))
    pixels = np.arange(s.side**2).reshape(s.side, s.side)
    taps = np.lib.stride_tricks.sliding_window_view(pixels, (3, 3)).reshape(-1, 9)
    gathered = Node("Gather", Node("Reshape", x, [-1, c]), taps)
    yield Call("im2col", Node("Reshape", gathered, [1, -1, 9 * c]), x, 3)


def _indexing(s: Size, draw: Draws) -> Iterator[Node]:
    t, d, words = s.tokens, s.width, s.vocabulary // 4
    x, lookup = draw.normal(t, d), (draw.weights(words, d), draw.integers(0, words, 1, t))
    elements = x, draw.distinct(d, t, d // 4), draw.normal(t, d // 4)
    rows = x, Fed(draw.distinct(t, t // 2).value[:, None]), draw.normal(t // 2, d)
    yield Call("gather", Node("Gather", *lookup), *lookup)
    yield Call("gather_elements", Node("GatherElements", *elements[:2], axis=1), *elements[:2], 1)
    yield Call("gather_nd", Node("GatherND", *rows[:2]), *rows[:2])
    yield Call("scatter_elements", Node("ScatterElements", *elements, axis=1), *elements, 1)
    yield Call("scatter_nd", Node("ScatterND", *rows), *rows)


FAMILIES = (_elementwise, _reductions, _norms, _products, _windows, _sampling, _movement, _indexing)
