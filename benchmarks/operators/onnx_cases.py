"""The sweep's cases for ONNX's operators, by family."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from benchmarks.operators.nodes import Node
from benchmarks.operators.operands import Draws, Fed, Size

_MS = "com.microsoft."
_ROUNDED = 0.03
"""The tolerance where the rival rounds activations to 8 bits, and Foveal may not."""

UNTIMED = {
    "It computes nothing": f"""Constant Dropout Flatten Identity MemcpyFromHost MemcpyToHost Reshape
        Shape Size Squeeze Unsqueeze {_MS}ExpandDims""",
    "Its work is its body's, and the suite `loops` times a step": "If Loop Scan SequenceMap",
    "It only names tensors": """SequenceAt SequenceConstruct SequenceEmpty SequenceErase
        SequenceInsert SequenceLength""",
    "ONNX Runtime has no kernel": "Expm1 Log1p",
}

SAME: dict[str, Any] = {"pads": [1, 1, 1, 1]}
HALVING: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}


def _unary(s: Size, draw: Draws) -> Iterator[Node]:
    x, positive = draw.normal(*s.nchw), draw.uniform(1, 9, *s.nchw)
    fraction = draw.uniform(-0.9, 0.9, *s.nchw)
    anywhere = f"""Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
        IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
        Softsign Tanh ThresholdedRelu {_MS}FastGelu {_MS}Gelu {_MS}QuickGelu"""
    yield from (Node(name, x) for name in anywhere.split())
    yield from (Node(name, positive) for name in ("Acosh", "Log", "Reciprocal", "Sqrt"))
    yield from (Node(name, fraction) for name in ("Acos", "Asin", "Atanh", "Tan"))
    for name in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        yield Node(name, x, alpha=0.5, beta=1.5, version=9)
    yield Node("Scale", x, scale=0.5, version=9)
    yield Node("ImageScaler", x, scale=0.5, bias=[0.5] * s.channels, version=9)
    yield Node("Swish", x, version=24)
    yield Node("Gelu: tanh", x, approximate="tanh")
    yield Node("Clip", x, 0.0, 6.0)
    yield Node("Not", draw.mask(*s.nchw))
    yield Node("BitwiseNot", draw.integers(0, 999, *s.nchw, dtype="int32"))
    yield Node(f"{_MS}BiasGelu", draw.normal(*s.rows), draw.weights(s.width))


def _binary(s: Size, draw: Draws) -> Iterator[Node]:
    x, y, positive = draw.normal(*s.nchw), draw.normal(*s.nchw), draw.uniform(1, 9, *s.nchw)
    p, q = draw.mask(*s.nchw), draw.mask(*s.nchw)
    m, n = (draw.integers(1, end, *s.nchw, dtype="int32") for end in (9999, 30))
    of_floats = "Add Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Sub Sum"
    yield from (Node(name, x, y) for name in of_floats.split())
    yield from (Node(name, p, q) for name in ("And", "Or", "Xor"))
    for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod", "Add: int32", "Div: int32"):
        yield Node(name, m, n)
    yield Node("BitShift", *(Fed(a.value.view("uint32")) for a in (m, n)), direction="RIGHT")
    yield Node("Add: a row", draw.normal(*s.rows), draw.weights(s.width))
    yield Node("Mul: by channel", x, draw.normal(1, s.channels, 1, 1))
    yield Node("Add: float16", *(Fed(a.value.astype("f2")) for a in (x, y)), tolerance=1e-3)
    yield Node("Div", x, positive)
    yield Node("Mod: floats", x, positive, fmod=1)
    yield Node("Pow", positive, y)
    yield Node("Pow: square", x, 2.0)
    yield Node("PRelu", x, draw.weights(s.channels, 1, 1))
    yield Node("Where", p, x, y)
    yield Node("Where: a mask", draw.mask(s.tokens, s.tokens), draw.normal(*s.scores), -9.0)


def _conversions(s: Size, draw: Draws) -> Iterator[Node]:
    x, codes, zero = draw.normal(*s.nchw), draw.codes("uint8", *s.nchw), np.uint8(128)
    yield Node("Cast: to float16", x, to=TensorProto.FLOAT16)
    yield Node("Cast: to int64", x, to=TensorProto.INT64)
    yield Node("Cast: from uint8", codes, to=TensorProto.FLOAT)
    yield Node("CastLike", draw.integers(0, 99, *s.nchw), 0.0)
    yield Node("BitCast", x, to=TensorProto.INT32, version=26)
    for domain in ("", _MS):
        yield Node(f"{domain}QuantizeLinear", x, 0.02, zero)
        yield Node(f"{domain}DequantizeLinear", codes, 0.02, zero)
    by_channel = draw.uniform(0.01, 0.02, s.channels).value, np.full(s.channels, zero)
    yield Node("QuantizeLinear: by channel", x, *by_channel)
    yield Node("DequantizeLinear: by channel", codes, *by_channel)
    yield Node("DynamicQuantizeLinear", x, outputs=3)


def _reductions(s: Size, draw: Draws) -> Iterator[Node]:
    rows, image = draw.uniform(0.9, 1.1, *s.rows), draw.normal(*s.nchw)
    logits = draw.normal(1, s.vocabulary)
    for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum"):
        yield Node(f"Reduce{kind}", rows, [-1])
    yield Node("ReduceSumSquare", rows, [-1])
    for name in ("ReduceMax", "ReduceMean", "ReduceSum"):
        yield Node(f"{name}: channels", image, [1])
        yield Node(f"{name}: pixels", image, [2, 3])
    yield Node("ReduceSum: all", rows)
    for name in ("ArgMax", "ArgMin", "Hardmax", "LogSoftmax"):
        yield Node(name, logits, axis=-1)
    yield Node("ArgMax: channels", image, axis=1)
    yield Node("Softmax", draw.normal(*s.scores))
    yield Node("Softmax: logits", logits)
    yield Node("Softmax: channels", image, axis=1)
    yield Node("CumSum", rows, 2)
    yield Node("CumSum: tokens", rows, 1)
    yield Node("CumProd", rows, 2, version=26)
    yield Node("TopK", logits, [50], outputs=2)
    yield Node("TopK: rows", draw.normal(*s.rows), [4], outputs=2)
    yield Node("TopK: a third", draw.normal(s.boxes), [s.boxes // 3], outputs=2)
    yield Node("Unique", draw.integers(0, s.boxes, s.boxes), outputs=4)


def _norms(s: Size, draw: Draws) -> Iterator[Node]:
    x, skip, image = draw.normal(*s.rows), draw.normal(*s.rows), draw.normal(*s.nchw)
    row, channel = draw.weights(s.width), draw.uniform(0.5, 1, s.channels).value
    yield Node("BatchNormalization", image, *[channel] * 4)
    yield Node("InstanceNormalization", image, channel, channel)
    yield Node("GroupNormalization", image, channel, channel, num_groups=s.channels // 2)
    yield Node("LayerNormalization", x, row, row)
    yield Node("RMSNormalization", x, row, version=23)
    yield Node("SimplifiedLayerNormalization", x, row)
    yield Node(f"{_MS}SkipLayerNormalization", x, skip, row, row)
    yield Node(f"{_MS}SkipSimplifiedLayerNormalization", x, skip, row)
    yield Node("LpNormalization", x)
    yield Node("MeanVarianceNormalization", image)
    yield Node("LRN", image, size=5)
    words, ids = s.vocabulary // 4, (1, s.tokens)
    tokens = [draw.integers(0, end, *ids, dtype="int32") for end in (words, 2)]
    tables = [draw.weights(count, s.width) for count in (words, s.tokens, 2)]
    yield Node(f"{_MS}EmbedLayerNormalization", *tokens, *tables, row, row, outputs=2)


def _products(s: Size, draw: Draws) -> Iterator[Node]:
    x, w, bias = draw.normal(s.tokens, s.width), draw.weights(*[s.width] * 2), draw.weights(s.width)
    q, k = draw.normal(*s.by_head), draw.normal(*s.by_head)
    yield Node("MatMul", x, w)
    yield Node("MatMul: one row", draw.normal(1, s.width), w)
    yield Node("MatMul: by head", draw.normal(*s.scores), k)
    yield Node("MatMul: both fed", x, Fed(w))
    yield Node("Gemm", x, w, bias, transB=1)
    yield Node(f"{_MS}FusedGemm", x, w, bias, activation="Relu")
    yield Node(f"{_MS}FusedMatMul", q, k, transB=1, alpha=0.125)
    yield Node(f"{_MS}TransposeMatMul", q, k, transB=1)
    yield Node("Einsum", q, k, equation="bhid,bhjd->bhij")


def _quantized(s: Size, draw: Draws) -> Iterator[Node]:
    c, d, scale, zero = s.channels, s.width, 0.02, np.uint8(128)
    rows, w = draw.codes("uint8", s.tokens, d), draw.weight_codes(d, d)
    x, y = ((draw.codes("uint8", *s.nchw), scale, zero) for _ in range(2))
    of_weights, out = (0.002, np.int8(0)), (0.05, zero)
    filters, depthwise = draw.weight_codes(c, c, 3, 3), draw.weight_codes(c, 1, 3, 3)
    yield Node("MatMulInteger", rows, w, zero)
    yield Node("QLinearMatMul", rows, scale, zero, w, *of_weights, *out)
    yield Node(f"{_MS}QGemm", rows, scale, zero, w, *of_weights, None, *out)
    yield Node(f"{_MS}MatMulIntegerToFloat", rows, w, scale, 0.002, zero)
    floats = draw.normal(s.tokens, d)
    yield Node(f"{_MS}DynamicQuantizeMatMul", floats, w, *of_weights, tolerance=_ROUNDED)
    yield Node("ConvInteger", x[0], filters.view("uint8"), zero, zero, **SAME)
    yield Node("QLinearConv", *x, filters, *of_weights, *out, **SAME)
    yield Node("QLinearConv: depthwise", *x, depthwise, *of_weights, *out, group=c, **SAME)
    yield from (Node(f"{_MS}QLinear{name}", *x, *y, *out) for name in ("Add", "Mul"))
    for name in ("GlobalAveragePool", "LeakyRelu", "Sigmoid"):
        yield Node(f"{_MS}QLinear{name}", *x, *out)
    yield Node(f"{_MS}QLinearAveragePool", *x, *out, **HALVING)
    yield Node(f"{_MS}QLinearConcat", *out, *x, *y, axis=1)
    yield Node(f"{_MS}QLinearWhere", draw.mask(*s.nchw), *x, *y, *out)
    yield Node(f"{_MS}QLinearSoftmax", rows, scale, zero, 1 / 256, np.uint8(0), axis=-1, opset=13)
    blocks = draw.codes("uint8", d, d // 32, 16).value, draw.weights(d, d // 32)
    for variant, fed in {"": floats, "one row, ": draw.normal(1, d)}.items():
        for level in (0, 4):
            name = f"{_MS}MatMulNBits: {variant}accuracy level {level}"
            sizes = {"K": d, "N": d, "bits": 4, "block_size": 32, "accuracy_level": level}
            yield Node(name, fed, *blocks, tolerance=_ROUNDED if level else 1e-4, **sizes)
    words = s.vocabulary // 4
    table, scales = draw.codes("uint8", words, d // 2).value, draw.weights(words, d // 32)
    ids = draw.integers(0, words, 1, s.tokens)
    yield Node(f"{_MS}GatherBlockQuantized", table, ids, scales, block_size=32)


def _attention(s: Size, draw: Draws) -> Iterator[Node]:
    q, k, v = (draw.normal(*s.rows) for _ in range(3))
    heads, packed = s.heads, (draw.weights(s.width, 3 * s.width), draw.weights(3 * s.width))
    by_head = [draw.normal(*s.by_head) for _ in range(3)]
    yield Node("Attention", *by_head, version=23)
    yield Node("Attention: causal", *by_head, is_causal=1, version=23)
    yield Node(f"{_MS}Attention", q, *packed, num_heads=heads)
    yield Node(f"{_MS}MultiHeadAttention", q, k, v, num_heads=heads)
    for variant, new, past in (("a prompt", s.tokens, 0), ("one token", 1, 8 * s.tokens)):
        fresh = [draw.normal(1, new, width) for width in (s.width, s.width // 2, s.width // 2)]
        cache = [draw.normal(1, heads // 2, past, s.depth) if past else None for _ in range(2)]
        lengths = Fed(np.array([past + new - 1], "i4")), Fed(np.array(past + new, "i4"))
        name, operands = f"{_MS}GroupQueryAttention: {variant}", (*fresh, *cache, *lengths)
        yield Node(name, *operands, outputs=3, num_heads=heads, kv_num_heads=heads // 2)
    angles, places = draw.weights(s.tokens, s.depth // 2), Fed(np.arange(s.tokens)[None])
    tables = np.cos(angles), np.sin(angles)
    yield Node(f"{_MS}RotaryEmbedding", q, places, *tables)
    yield Node("RotaryEmbedding", by_head[0], *tables, places, version=23)


def _windows(s: Size, draw: Draws) -> Iterator[Node]:
    c, x, w = s.channels, draw.normal(*s.nchw), draw.weights
    signal, volume = draw.normal(1, c, 8 * s.tokens), draw.normal(1, c // 2, 8, *[s.side // 2] * 2)
    photo = draw.normal(1, 3, 4 * s.side, 4 * s.side)
    yield Node("Conv: 3x3", x, w(c, c, 3, 3), w(c), **SAME)
    yield Node("Conv: 1x1", x, w(2 * c, c, 1, 1))
    yield Node("Conv: stem", photo, w(c, 3, 7, 7), strides=[2, 2], pads=[3] * 4)
    yield Node("Conv: depthwise", x, w(c, 1, 3, 3), group=c, **SAME)
    yield Node("Conv: grouped", x, w(c, c // 4, 3, 3), group=4, **SAME)
    yield Node("Conv: dilated", x, w(c, c, 3, 3), dilations=[2, 2], pads=[2] * 4)
    yield Node("Conv: 1D", signal, w(c, c, 7), pads=[3, 3])
    yield Node("Conv: 3D", volume, w(c // 2, c // 2, 3, 3, 3), pads=[1] * 6)
    yield Node(f"{_MS}FusedConv", x, w(c, c, 3, 3), activation="Relu", **SAME)
    yield Node("ConvTranspose", x, w(c, c // 2, 4, 4), strides=[2, 2], **SAME)
    yield Node("ConvTranspose: 1D", signal, w(c, c // 2, 16), strides=[8], pads=[4, 4])
    offsets = draw.normal(1, 18, s.side, s.side)
    yield Node("DeformConv", x, w(c, c, 3, 3), offsets, version=22, **SAME)
    yield from (Node(name, x, **HALVING) for name in ("AveragePool", "LpPool", "MaxPool"))
    yield Node("AveragePool: 3x3", x, kernel_shape=[3, 3], **SAME)
    yield Node("MaxPool: 3x3", x, kernel_shape=[3, 3], strides=[2, 2], **SAME)
    yield Node("MaxPool: with indices", x, outputs=2, **HALVING)
    yield from (Node(f"Global{kind}Pool", x) for kind in ("Average", "Lp", "Max"))
    corners = np.arange(4 * x.value.size).reshape(1, c, 2 * s.side, -1)[..., ::2, ::2]
    yield Node("MaxUnpool", x, Fed(corners.copy()), **HALVING)
    yield Node("Col2Im", draw.normal(1, 9 * c, s.side**2), [s.side] * 2, [3, 3], **SAME)


def _sampling(s: Size, draw: Draws) -> Iterator[Node]:
    x, doubled = draw.normal(*s.nchw), [1.0, 1.0, 2.0, 2.0]
    for mode in ("nearest", "linear", "cubic"):
        yield Node(f"Resize: {mode}", x, None, doubled, mode=mode)
    halved = [1.0, 1.0, 0.5, 0.5]
    yield Node("Resize: antialiased", x, None, halved, mode="linear", antialias=1)
    yield Node("Upsample", x, doubled, version=9)
    grid = draw.uniform(-1, 1, 1, s.side, s.side, 2)
    yield Node("GridSample", x, grid)
    yield Node("GridSample: nearest", x, grid, mode="nearest")
    yield Node(f"{_MS}GridSample", x, grid)
    count = s.boxes // 10
    regions, images = draw.boxes(count, s.side - 1), Fed(np.zeros(count, np.int64))
    bins = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    yield Node("RoiAlign", x, regions, images, **bins)
    yield Node("MaxRoiPool", x, Fed(np.pad(regions.value, [(0, 0), (1, 0)])), pooled_shape=[7, 7])
    boxes = Fed(draw.boxes(s.boxes).value[None])
    for variant, classes, least in (("", 1, 0.0), (": 20 classes", 20, 0.9)):
        scores = draw.uniform(0, 1, 1, classes, s.boxes)
        yield Node(f"NonMaxSuppression{variant}", boxes, scores, [100], [0.5], [least])


def _movement(s: Size, draw: Draws) -> Iterator[Node]:
    x, y, rows = draw.normal(*s.nchw), draw.normal(*s.nchw), draw.normal(*s.rows)
    scores, inner = draw.normal(*s.scores), ([1, 1], [-1, -1], [2, 3])
    yield Node("Transpose: to channels last", x, perm=[0, 2, 3, 1])
    yield Node("Transpose: heads", draw.normal(*s.by_head), perm=[0, 2, 1, 3])
    yield Node("Transpose: a matrix", rows, perm=[0, 2, 1])
    yield Node("Concat", x, y, axis=1)
    yield Node("Concat: last axis", x, y, axis=3)
    yield Node("Split", rows, outputs=2, num_outputs=2, axis=2)
    pieces = Node("SplitToSequence", rows, s.tokens // 4, axis=1)
    yield Node("ConcatFromSequence: of SplitToSequence", pieces, axis=2)
    yield Node("Slice", x, *inner)
    yield Node("Slice: every other", x, [0, 0], [s.side] * 2, [2, 3], [2, 2])
    yield Node("DynamicSlice", x, *inner, version=9)
    yield Node("Crop", x, border=[1] * 4, version=9)
    yield Node("CenterCropPad", x, [s.side - 2] * 2, axes=[2, 3])
    for mode in ("constant", "reflect", "edge"):
        yield Node(f"Pad: {mode}", x, [0, 0, 1, 1] * 2, mode=mode)
    yield Node("Expand", draw.normal(1, s.channels, 1, 1), s.nchw)
    yield Node("Tile", rows, [1, 2, 2])
    yield Node("DepthToSpace", x, blocksize=2, mode="CRD")
    yield Node("SpaceToDepth", x, blocksize=2)
    yield from (Node(f"{domain}Trilu", scores) for domain in ("", _MS))
    yield Node("ReverseSequence", rows, Fed(np.array([s.tokens - 2])), batch_axis=0, time_axis=1)


def _indexing(s: Size, draw: Draws) -> Iterator[Node]:
    x, words, t, d = draw.normal(s.tokens, s.width), s.vocabulary // 4, s.tokens, s.width
    yield Node("Gather", draw.weights(words, d), draw.integers(0, words, 1, t))
    yield Node("Gather: last axis", x, draw.integers(0, d, d // 2), axis=1)
    places, updates = draw.distinct(d, t, d // 4), draw.normal(t, d // 4)
    yield Node("GatherElements", x, places, axis=1)
    yield Node("ScatterElements", x, places, updates, axis=1)
    yield Node("ScatterElements: add", x, places, updates, axis=1, reduction="add")
    yield Node("Scatter", x, places, updates, axis=1, version=10)
    rows = Fed(draw.distinct(t, t // 2).value[:, None])
    points = Fed(np.stack(np.divmod(draw.distinct(t * d, s.boxes).value, d), 1))
    yield Node("GatherND: rows", x, rows)
    yield Node("GatherND: points", x, points)
    yield Node("ScatterND: rows", x, rows, draw.normal(t // 2, d))
    yield Node("ScatterND: points", x, points, draw.normal(s.boxes))
    token = draw.normal(1, s.heads, 1, s.depth)
    yield Node("TensorScatter", draw.normal(*s.by_head), token, Fed(np.array([3])), version=24)
    yield Node("Compress", x, draw.mask(t), axis=0)
    yield Node("NonZero", draw.mask(t, d))
    yield Node("OneHot", draw.integers(0, d, t), d, [0.0, 1.0])


def _sources(s: Size, draw: Draws) -> Iterator[Node]:
    x = draw.uniform(0, 1, s.tokens, s.width)
    yield Node("ConstantOfShape", Fed(np.array(s.rows)))
    yield Node("Range", 0, Fed(np.array(s.boxes)), 1)
    yield Node("EyeLike", x)
    for name in ("Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike"):
        yield Node(name, x, tolerance=math.inf)
    for name in ("RandomNormal", "RandomUniform"):
        yield Node(name, shape=s.rows, tolerance=math.inf)


def _sequences(s: Size, draw: Draws) -> Iterator[Node]:
    units = 4 * s.channels
    x = draw.normal(s.tokens, 1, units)
    for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        w, r = (draw.weights(1, gates * units, units) for _ in range(2))
        as_pytorch: dict[str, Any] = {"linear_before_reset": 1} if name == "GRU" else {}
        yield Node(name, x, w, r, hidden_size=units, **as_pytorch)
    w, r = (draw.weight_codes(1, units, 4 * units) for _ in range(2))
    operands = x, w, r, *[None] * 5, *([0.001], np.zeros(1, np.int8)) * 2
    yield Node(f"{_MS}DynamicQuantizeLSTM", *operands, hidden_size=units, tolerance=_ROUNDED)
    length = 8 * s.channels
    yield Node("DFT", draw.normal(s.tokens, length, 1), onesided=1)
    for frame in (length, length * 25 // 32):
        variant = "a power of two" if frame == length else "another length"
        signal, window = draw.normal(1, s.vocabulary // 2 + frame, 1), np.hanning(frame)
        yield Node(f"STFT: {variant}", signal, frame // 2, window, tolerance=1e-3)


FAMILIES = (
    _unary,
    _binary,
    _conversions,
    _reductions,
    _norms,
    _products,
    _quantized,
    _attention,
    _windows,
    _sampling,
    _movement,
    _indexing,
    _sources,
    _sequences,
)
