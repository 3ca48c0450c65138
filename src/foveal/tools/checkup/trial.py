"""Compiles and runs kernels on one back end, and checks them against NumPy, in its own process."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from foveal.cache.folder import LIMIT_VARIABLE
from foveal.core.errors import DeviceError
from foveal.core.quantization import Quantized


def run_trial(backend: str) -> str:
    """Checks a float32 and an int8 matrix product on a back end, and gives its device's name.

    Those use the most of the features that a device claims to have.
    """
    from foveal import nn
    from foveal.runtime.api.jit import jit

    os.environ[LIMIT_VARIABLE] = "0"  # A cached kernel would say nothing of the compiler.
    codes, weights = np.random.default_rng(0).integers(-128, 128, (2, 32, 32), np.int8)

    def products(floats: Any, integers: Any) -> tuple[Any, Any]:
        exact = nn.matmul(Quantized(integers, 1.0), Quantized(weights, 1.0))
        return floats @ weights.astype(np.float32), exact

    function = jit(products, backends=backend, fallback=False)
    operands = codes.astype(np.float32), codes
    for operand, result in zip(operands, function(*operands), strict=True):
        # The sums are whole and small, so float32 holds them exactly in any order.
        if not np.array_equal(result, codes.astype(np.int32) @ weights):
            raise DeviceError(f"its {operand.dtype} matrix product gave a wrong answer")
    return function.explain(*operands).kernels[0].device
