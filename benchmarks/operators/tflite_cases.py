"""The sweep's cases for TFLite's operators, by family."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from benchmarks.operators.nodes import Node
from benchmarks.operators.operands import Draws, Fed, Size
from benchmarks.operators.tflite_files import Codes, Variable

UNTIMED = {
    "It computes nothing": """BITCAST BROADCAST_ARGS DENSIFY EXPAND_DIMS RANK RESHAPE SHAPE SQUEEZE
        ASSIGN_VARIABLE READ_VARIABLE VAR_HANDLE""",
    "Its work is its body's": "CALL_ONCE IF STABLEHLO_COMPOSITE WHILE",
    "Its case is a variant of LSTM": "LSTM(BASIC)",
    "LiteRT has no kernel": """AveragePool3D Convolution2DTransposeBias MaxPool3D
        MaxPoolingWithArgmax2D MaxUnpooling2D""",
}

_SCALE = 0.02
_STEP: dict[str, Any] = {"strideH": 1, "strideW": 1}
_HALVING: dict[str, Any] = {"strideH": 2, "strideW": 2}
_BOOL, _FLOAT, _INT = ["bool"], ["float32"], ["int32"]
_INT8 = [Codes("int8", 0.05)]
_UNIT_INTERVAL = [Codes("int8", 1 / 256, -128)]


def _int8(draw: Draws, *shape: int) -> Fed:
    return Fed(Codes(draw.codes("int8", *shape).value, _SCALE))


def _unary(s: Size, draw: Draws) -> Iterator[Node]:
    x, codes = draw.normal(*s.nhwc), _int8(draw, *s.nhwc)
    anywhere = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1
        RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"""
    yield from (Node(name, x) for name in anywhere.split())
    yield from (Node(name, draw.uniform(1, 9, *s.nhwc)) for name in ("LOG", "RSQRT", "SQRT"))
    yield Node("GELU", x, options="Gelu")
    yield Node("LEAKY_RELU", x, options="LeakyRelu", alpha=0.1)
    yield Node("LOGICAL_NOT", draw.mask(*s.nhwc))
    yield Node("LOGISTIC: int8", codes, gives=_UNIT_INTERVAL)
    yield Node("HARD_SWISH: int8", codes)
    yield Node("CAST", draw.codes("uint8", *s.nhwc), gives=_FLOAT)
    yield Node("QUANTIZE", x, gives=_INT8)
    yield Node("QUANTIZE: int8", codes, gives=_INT8)
    yield Node("DEQUANTIZE", codes, gives=_FLOAT)


def _binary(s: Size, draw: Draws) -> Iterator[Node]:
    x, y = draw.normal(*s.nhwc), draw.uniform(1, 9, *s.nhwc)
    p, q = draw.mask(*s.nhwc), draw.mask(*s.nhwc)
    m, n = (draw.integers(1, end, *s.nhwc, dtype="int32") for end in (9999, 30))
    yield from (Node(name, x, y, options=name.title()) for name in ("ADD", "DIV", "MUL", "SUB"))
    for name in ("ATAN2", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"):
        yield Node(name, x, y)
    for name in ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"):
        yield Node(name, x, y, gives=_BOOL)
    yield from (Node(name, p, q) for name in ("LOGICAL_AND", "LOGICAL_OR"))
    yield from (Node(name, m, n) for name in ("BITWISE_XOR", "RIGHT_SHIFT"))
    yield from (Node(name, p, x, y, gives=_FLOAT) for name in ("SELECT", "SELECT_V2"))
    for name in ("ADD", "MUL"):
        codes = _int8(draw, *s.nhwc), _int8(draw, *s.nhwc)
        yield Node(f"{name}: int8", *codes, options=name.title(), gives=_INT8)
    yield Node("MUL: by channel", x, draw.normal(1, 1, 1, s.channels), options="Mul")
    yield Node("ADD_N", x, y, draw.normal(*s.nhwc))
    yield Node("POW", y, x)
    yield Node("PRELU", x, draw.weights(1, 1, s.channels))


def _reductions(s: Size, draw: Draws) -> Iterator[Node]:
    rows, image = draw.uniform(0.9, 1.1, *s.rows), draw.normal(*s.nhwc)
    logits = draw.normal(1, s.vocabulary)
    for name in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"):
        yield Node(name, rows, [2], options="Reducer")
    for name in ("REDUCE_ALL", "REDUCE_ANY"):
        yield Node(name, draw.mask(*s.rows), [2], options="Reducer")
    yield Node("MEAN: pixels", image, [1, 2], options="Reducer")
    yield Node("MEAN: int8", _int8(draw, *s.nhwc), [1, 2], options="Reducer")
    indices: dict[str, Any] = {"outputType": schema.TensorType.INT32, "gives": _INT}
    yield Node("ARG_MAX", image, 3, options="ArgMax", **indices)
    yield Node("ARG_MIN", logits, 1, options="ArgMin", **indices)
    yield Node("CUMSUM", rows, 2, options="Cumsum")
    yield Node("TOPK_V2", logits, 50, gives=_FLOAT + _INT)
    yield Node("SOFTMAX", draw.normal(*s.scores), options="Softmax", beta=1)
    yield Node(
        "SOFTMAX: int8", _int8(draw, *s.scores), options="Softmax", beta=1, gives=_UNIT_INTERVAL
    )
    yield Node("LOG_SOFTMAX", logits)
    yield Node("L2_NORMALIZATION", rows, options="L2Norm")
    window: dict[str, Any] = {"radius": 2, "bias": 1, "alpha": 1e-4, "beta": 0.75}
    yield Node(
        "LOCAL_RESPONSE_NORMALIZATION", image, options="LocalResponseNormalization", **window
    )


def _layers(s: Size, draw: Draws) -> Iterator[Node]:
    c, d = s.channels, s.width
    same: dict[str, Any] = {"options": "Conv2D", **_STEP}
    depthwise: dict[str, Any] = {"options": "DepthwiseConv2D", "depthMultiplier": 1, **_STEP}
    layers = {
        "CONV_2D: 3x3": (s.nhwc, (c, 3, 3, c), 0, same),
        "CONV_2D: 1x1": (s.nhwc, (2 * c, 1, 1, c), 0, same),
        "CONV_2D: stem": ((1, 4 * s.side, 4 * s.side, 3), (c // 2, 3, 3, 3), 0, same | _HALVING),
        "DEPTHWISE_CONV_2D: 3x3": (s.nhwc, (1, 3, 3, c), 3, depthwise),
        "FULLY_CONNECTED: rows": ((s.tokens, d), (d, d), 0, {"options": "FullyConnected"}),
        "FULLY_CONNECTED: one row": ((1, d), (d, d), 0, {"options": "FullyConnected"}),
    }
    for name, (shape, filters, axis, options) in layers.items():
        x, bias = draw.normal(*shape), draw.weights(filters[axis])
        scales = draw.uniform(0.001, 0.002, filters[axis]).value
        codes = Codes(draw.weight_codes(*filters), scales, axis=axis)
        sums = Codes((bias * 999).astype("int32"), scales * _SCALE)
        yield Node(name, x, draw.weights(*filters), bias, **options)
        yield Node(f"{name}, int8", _int8(draw, *shape), codes, sums, gives=_INT8, **options)
        if name.startswith("FULLY"):
            yield Node(f"{name}, dynamic range", x, codes, bias, tolerance=0.03, **options)
    heads = draw.normal(*s.by_head), draw.normal(*s.by_head)
    yield Node("BATCH_MATMUL", *heads, options="BatchMatMul", adjY=True)
    volume, filters_3d = draw.normal(1, 8, *[s.side // 2] * 2, c // 2), (3, 3, 3, c // 2, c // 2)
    yield Node("CONV_3D", volume, draw.weights(*filters_3d), options="Conv3D", strideD=1, **_STEP)
    operands = [1, 2 * s.side, 2 * s.side, c // 2], draw.weights(c // 2, 4, 4, c)
    x = draw.normal(*s.nhwc)
    yield Node("TRANSPOSE_CONV", *operands, x, options="TransposeConv", gives=_FLOAT, **_HALVING)


def _images(s: Size, draw: Draws) -> Iterator[Node]:
    x, codes, doubled = draw.normal(*s.nhwc), _int8(draw, *s.nhwc), [2 * s.side] * 2
    window: dict[str, Any] = {"options": "Pool2D", "filterHeight": 2, "filterWidth": 2} | _HALVING
    for variant, image in {"": x, ": int8": codes}.items():
        yield Node(f"AVERAGE_POOL_2D{variant}", image, **window)
        yield Node(f"MAX_POOL_2D{variant}", image, **window)
        yield Node(f"RESIZE_BILINEAR{variant}", image, doubled, options="ResizeBilinear")
    yield Node("L2_POOL_2D", x, **window)
    yield Node("RESIZE_NEAREST_NEIGHBOR", x, doubled, options="ResizeNearestNeighbor")


def _detection(s: Size, draw: Draws) -> Iterator[Node]:
    operands = draw.boxes(s.boxes), draw.uniform(0, 1, s.boxes), 100, 0.5, 0.1
    yield Node("NON_MAX_SUPPRESSION_V4", *operands, gives=_INT * 2)
    yield Node("NON_MAX_SUPPRESSION_V5", *operands, 0.0, gives=_INT + _FLOAT + _INT)
    classes = s.channels
    scores = Fed(draw.distinct(s.boxes * classes, 1, s.boxes * classes).value / s.boxes / classes)
    for variant, is_regular in {"": False, ": by class": True}.items():
        yield Node(
            f"custom TFLite_Detection_PostProcess{variant}",
            draw.normal(1, s.boxes, 4),
            Fed(scores.value.reshape(1, s.boxes, classes)),
            draw.uniform(0.1, 0.9, s.boxes, 4).value,
            gives=_FLOAT * 4,
            max_detections=10,
            max_classes_per_detection=1,
            num_classes=classes,
            use_regular_nms=is_regular,
            nms_score_threshold=0.9,
            nms_iou_threshold=0.6,
            y_scale=10.0,
            x_scale=10.0,
            h_scale=5.0,
            w_scale=5.0,
        )


def _movement(s: Size, draw: Draws) -> Iterator[Node]:
    x, y, rows = draw.normal(*s.nhwc), draw.normal(*s.nhwc), draw.normal(*s.rows)
    border, none, inner = [[0, 0], [1, 1], [1, 1], [0, 0]], [[0, 0]] * 2, s.side - 2
    yield Node("TRANSPOSE", x, [0, 3, 1, 2])
    yield Node("TRANSPOSE: heads", draw.normal(*s.by_head), [0, 2, 1, 3])
    yield Node("TRANSPOSE: int8", _int8(draw, *s.nhwc), [0, 3, 1, 2])
    yield Node("CONCATENATION", x, y, options="Concatenation", axis=3)
    yield Node("PACK", x, y, options="Pack", valuesCount=2, axis=4)
    yield Node("UNPACK", draw.normal(3, *s.rows[1:]), outputs=3, options="Unpack", num=3)
    yield Node("SPLIT", 3, x, options="Split", numSplits=2, gives=_FLOAT * 2)
    yield Node("SPLIT_V", x, [2, s.channels - 2], 3, outputs=2, options="SplitV", numSplits=2)
    yield Node("SLICE", x, [0, 1, 1, 0], [1, inner, inner, s.channels])
    yield Node("STRIDED_SLICE", x, [0] * 4, s.nhwc, [1, 2, 2, 1], options="StridedSlice")
    yield Node("PAD", x, border)
    yield Node("PADV2", x, border, 1.0)
    yield Node("MIRROR_PAD", x, border, options="MirrorPad")
    yield Node("BROADCAST_TO", draw.normal(1, 1, 1, s.channels), s.nhwc, version=2)
    yield Node("TILE", rows, [1, 2, 2])
    yield Node("DEPTH_TO_SPACE", x, options="DepthToSpace", blockSize=2)
    yield Node("SPACE_TO_DEPTH", x, options="SpaceToDepth", blockSize=2)
    yield Node("SPACE_TO_BATCH_ND", x, [2, 2], none)
    yield Node("BATCH_TO_SPACE_ND", draw.normal(4, *[s.side // 2] * 2, s.channels), [2, 2], none)
    yield Node("REVERSE_V2", x, [2])
    yield Node("REVERSE_SEQUENCE", rows, Fed([s.tokens - 2]), options="ReverseSequence", seqDim=1)


def _indexing(s: Size, draw: Draws) -> Iterator[Node]:
    t, d, words = s.tokens, s.width, s.vocabulary // 4
    x, table, ids = draw.normal(t, d), draw.weights(words, d), draw.integers(0, words, t)
    rows = Fed(draw.distinct(t, t // 2).value[:, None])
    yield Node("GATHER", table, ids, options="Gather")
    yield Node("GATHER: last axis", x, draw.integers(0, d, d // 2), options="Gather", axis=1)
    yield Node("EMBEDDING_LOOKUP", ids, table, gives=_FLOAT)
    yield Node("GATHER_ND", x, rows)
    yield Node("SCATTER_ND", rows, draw.normal(t // 2, d), [t, d], gives=_FLOAT)
    token = draw.normal(1, s.heads, 1, s.depth)
    yield Node("DYNAMIC_UPDATE_SLICE", draw.normal(*s.by_head), token, Fed([0, 0, 3, 0]))
    yield Node(
        "ONE_HOT", draw.integers(0, d, t), d, 1.0, 0.0, options="OneHot", axis=-1, gives=_FLOAT
    )
    yield Node("WHERE", draw.mask(t, d), gives=["int64"])
    yield Node("FILL", s.rows, draw.normal(), gives=_FLOAT)
    yield Node("RANGE", 0, Fed(s.boxes), 1)
    random: dict[str, Any] = {"options": "Random", "tolerance": math.inf}
    for name in ("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"):
        yield Node(name, s.rows, gives=_FLOAT, **random)
    yield Node("MULTINOMIAL", x, 1, gives=["int64"], **random)


def _sequences(s: Size, draw: Draws) -> Iterator[Node]:
    units, w = 4 * s.channels, draw.weights
    tanh: dict[str, Any] = {"fusedActivationFunction": schema.ActivationFunctionType.TANH}
    gates = *(w(units, units) for _ in range(8)), *[None] * 3, *(w(units) for _ in range(4))
    cell, step = (*gates, None, None, *[Variable((1, units))] * 2), draw.normal(1, units)
    steps, options = draw.normal(1, s.tokens, units), "UnidirectionalSequenceLSTM"
    yield Node("UNIDIRECTIONAL_SEQUENCE_LSTM", steps, *cell, options=options, **tanh)
    yield Node("LSTM", step, *cell, options="LSTM", **tanh)
    state, fused = [Variable((1, units))] * 2, (w(4 * units, 2 * units), w(4 * units))
    basic: dict[str, Any] = {"options": "LSTM", "kernelType": schema.LSTMKernelType.BASIC}
    yield Node("LSTM: basic kernel", step, state[0], *fused, state[1], outputs=4, **basic, **tanh)
    filters = w(units, units), w(units, 8), w(units), Variable((1, 8 * units))
    yield Node("SVDF", step, *filters, options="SVDF", rank=1)
    length = 8 * s.channels
    frames = draw.normal(s.tokens, 1, length), [1, length]
    # Complex numbers stay inside a model, so each of these reads a transform.
    for name in ("COMPLEX_ABS", "IMAG", "REAL"):
        yield Node(f"{name}: of RFFT2D", Node("RFFT2D", *frames, gives=["complex64"]), gives=_FLOAT)


FAMILIES = (
    _unary,
    _binary,
    _reductions,
    _layers,
    _images,
    _detection,
    _movement,
    _indexing,
    _sequences,
)
