"""`NonZero` against NumPy, at lengths around those of the rows in which it lists."""

import numpy as np
import onnx
from operator_checks import assert_same, on

import foveal as fv

MODEL = """
<ir_version: 9, opset_import: ["": 18]>
listing (float[N, M] x) => (int64[2, K] y) { y = NonZero(x) }
"""


@on("reference", "cpu", "opencl")
def test_any_length_and_density(backend):
    rng, model = (
        np.random.default_rng(0),
        fv.load(onnx.parser.parse_model(MODEL).SerializeToString()),
    )
    for shape in [(3, 341), (2, 512), (5, 205), (1, 1), (301, 333), (0, 4)]:
        for density in (0.3, 0, 1):
            x = np.where(rng.random(shape) < density, np.float32(np.nan), np.float32(-0.0))
            assert_same(model(x), np.array(np.nonzero(x)))
