"""Quantized forms that Arm NN runs and LiteRT may not. The oracle is LiteRT on the real values."""

import numpy as np
import pytest
from formats.samples import codes
from formats.tflite_models import Result, litert, operator_sketch, options, outputs_of

import foveal as fv

X = fv.Quantized(codes("i1", 2, 4, 6, 8), 1 / 32, -9)
VOLUME = fv.Quantized(codes("i1", 1, 4, 4, 5, 3), 1 / 32, -9)
POSITIVE = fv.Quantized(codes("i1", 8) | 1, 1 / 128, -128)
FILTERS = fv.Quantized(codes("i1", 2, 3, 3, 3, 4), np.float32([1, 2, 3, 4]) / 999, axis=4)
RESULT = Result("int8", 0.09, 7)

CASES = {
    **{name: (X, [], None) for name in ("NEG", "CEIL", "FLOOR", "ROUND", "SIN", "COS", "SQUARE")},
    **{name: (POSITIVE, [], None) for name in ("SQRT", "RSQRT", "LOG", "EXP")},
    **{name: (X, [POSITIVE], None) for name in ("FLOOR_DIV", "FLOOR_MOD")},
    "POW": (POSITIVE, [X], None),
    "DIV": (X, [POSITIVE], options("Div")),
    "CUMSUM": (X, [2], options("Cumsum", reverse=True)),
    "REDUCE_PROD": (X, [[0]], options("Reducer")),
    "CONV_3D": (VOLUME, [FILTERS], options("Conv3D", strideD=1, strideH=2, strideW=1)),
    "LOCAL_RESPONSE_NORMALIZATION": (
        X,
        [],
        options("LocalResponseNormalization", radius=2, bias=1.0, alpha=0.1, beta=0.75),
    ),
}


def real(operand):
    return fv.nn.dequantize(operand) if isinstance(operand, fv.Quantized) else operand


@pytest.mark.parametrize("name", CASES)
def test_codes_are_those_nearest_to_the_float_result(name):
    x, constants, table = CASES[name]
    in_floats = operator_sketch(name, real(x), *map(real, constants), table=table)
    (expected,) = outputs_of(litert(in_floats.content(), real(x)))
    steps = np.clip(expected / RESULT.scale + RESULT.zero_point, -128, 127)
    quantized = operator_sketch(name, x, *constants, table=table, results=[RESULT])
    found = fv.load(quantized.content(), fallback=False)(x.codes)
    np.testing.assert_allclose(found, steps, rtol=0, atol=0.501)
