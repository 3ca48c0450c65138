"""The float32 rule for quantized operands, bit for bit, over 65,536 pairs of each type of code."""

import numpy as np
import pytest
from operator_checks import assert_same, every_code, on_backends, saturate

import foveal as fv
from foveal import nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:test_quantized_elementwise")

RULES = {
    "add": np.add,
    "subtract": np.subtract,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "prelu": lambda a, b: np.where(a > 0, a, b * a),
    "divide": np.divide,
}
CASES = {f"{name} {dtype}": (name, dtype) for name in RULES for dtype in ("uint8", "int8", "int16")}


@on_backends(CASES, opencl=["squared_difference uint8", "prelu int8", "divide int16"])
def test_every_pair(backend, case):
    name, dtype = case
    # Of int16, 256 codes from one end to the other, among them both zero points.
    stride = 257 if dtype == "int16" else 1
    codes = every_code(dtype)[::stride]
    a = fv.Quantized(codes[:, None], 0.0235 / stride, int(codes[121]))
    b = fv.Quantized(codes, 0.0471 / stride, int(codes[140]))
    scale, zero_point = np.float32(0.0567 / stride), int(codes[77])
    first, second = ((q.codes.astype("f4") - q.zero_point) * np.float32(q.scale) for q in (a, b))
    code = RULES[name](first, second) / scale + np.float32(zero_point)
    expected = saturate(np.rint(np.where(np.isnan(code), zero_point, code)), dtype)
    assert_same(getattr(nn, name)(a, b, scale=scale, zero_point=zero_point).codes, expected)
