"""TFLite's operators on indices, and further elementwise ones, against LiteRT."""

import numpy as np
import pytest
from formats.samples import codes, flags, floats
from formats.tflite_models import Result, Sketch, array_of, assert_agrees_with_litert, options

import foveal as fv

X, INT32, INT64 = floats(3, 4, 5), Result("int32"), Result("int64")
Q, SAME = fv.Quantized(codes("int8", 3, 4, 5), 0.05, -7), Result("int8", 0.05, -7)
OTHER = Result("int8", 0.2, 11)
SLOPES = fv.Quantized(codes("int8", 5), 0.01, 3)
PICKS = np.int32([[2, 0], [1, 3], [2, 0]])
WITH_NAN = floats(4, 61)
WITH_NAN[0, 0] = WITH_NAN[1, 30] = WITH_NAN[2, 60] = WITH_NAN[3] = np.nan


def case(name, *operands, fed=0, table=None, results=None):
    """The operand numbered `fed` is the model's input, and the others are constants."""
    return pytest.param(name, operands, fed, table, results, id=name)


CASES = [
    case("GATHER", X, PICKS, fed=1, table=options("Gather", axis=1)),
    case("GATHER", Q, PICKS, fed=1, table=options("Gather", axis=2, batchDims=1), results=[SAME]),
    case("GATHER_ND", X, PICKS, fed=1),
    case("EMBEDDING_LOOKUP", PICKS[:, 0].copy(), X),
    case("SCATTER_ND", PICKS, floats(3, 5), [3, 4, 5]),
    case("DYNAMIC_UPDATE_SLICE", X, floats(2, 2, 2), np.int32([-1, 1, 9]), fed=2),
    case("ARG_MAX", Q, 1, table=options("ArgMax", outputType=4), results=[INT64]),
    case("ARG_MAX", WITH_NAN, 1, table=options("ArgMax", outputType=2), results=[INT32]),
    case("ARG_MIN", WITH_NAN.T.copy(), 0, table=options("ArgMin", outputType=2), results=[INT32]),
    case("TOPK_V2", X, 3, results=[Result(), INT32]),
    case("TOPK_V2", Q, 2, results=[SAME, INT32]),
    case("ONE_HOT", PICKS - 1, 2, np.float32(5), np.float32(-1), table=options("OneHot", axis=1)),
    case("WHERE", flags(3, 4, 5), results=[INT64]),
    case("CUMSUM", X, 1, table=options("Cumsum", exclusive=True, reverse=True)),
    case("REVERSE_V2", X, [1]),
    case("REVERSE_SEQUENCE", X, [4, 1, 3], table=options("ReverseSequence", seqDim=1)),
    case("MIRROR_PAD", X, [[0, 1], [2, 3], [1, 0]], table=options("MirrorPad", mode=0)),
    case(
        "MIRROR_PAD",
        Q,
        [[0, 1], [2, 3], [1, 0]],
        table=options("MirrorPad", mode=1),
        results=[SAME],
    ),
    case("PADV2", X, [[0, 1], [2, 3], [1, 0]], np.float32([7]), fed=2),
    case("BROADCAST_TO", floats(4, 1), [3, 4, 5]),
    case("BROADCAST_ARGS", np.int32([4, 1]), [3, 1, 5], results=[INT32]),
    case("TILE", X, [2, 1, 3]),
    case("FILL", [2, 3], np.float32(1.5), fed=1),
    case("ZEROS_LIKE", X),
    case("RANGE", np.float32(0.5), np.float32(2), np.float32(0.3)),
    case("RANGE", np.int32(9), -2, -3, results=[INT32]),
    case("REDUCE_PROD", X, [0, 2], table=options("Reducer", keepDims=True)),
    case("SUM", Q, [1], table=options("Reducer"), results=[OTHER]),
    case("SELECT_V2", flags(4, 1), Q, fv.Quantized(SLOPES.codes, 0.05, -7), results=[SAME]),
    case("SQUARED_DIFFERENCE", Q, SLOPES, results=[OTHER]),
    case("PRELU", Q, SLOPES, results=[OTHER]),
    case("RSQRT", fv.Quantized(Q.codes | 1, 0.05, -128), results=[Result("int8", 0.02, -128)]),
    case("ADD_N", X, X * 2, X * X),
    case("ATAN2", X, X[::-1].copy()),
    case("ROUND", np.arange(-3, 3, 0.25, "f4")),
    case("BITWISE_XOR", PICKS, [5, 6], results=[INT32]),
    case("RIGHT_SHIFT", PICKS * -37, [1, 3], results=[INT32]),
    *(case(name, X * 100) for name in ("SIN", "COS", "SIGN", "CEIL")),
]


@pytest.mark.parametrize(("name", "operands", "fed", "table", "results"), CASES)
def test_operator(name, operands, fed, table, results):
    sketch = Sketch()
    x = sketch.input(operands[fed])
    inputs = [x if n == fed else sketch.constant(each) for n, each in enumerate(operands)]
    sketch.operator(name, inputs, table, results)
    sketch.model.operatorCodes[0].version = 2 if name == "BROADCAST_TO" else 1
    assert_agrees_with_litert(sketch, array_of(operands[fed]))
