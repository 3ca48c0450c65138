"""Arithmetic after the reshape of a layer's result joins that layer's kernel."""

import numpy as np
import pytest
from operator_checks import assert_close, sample

import foveal as fv

X, WEIGHTS = sample((12, 9)), sample((9, 20), seed=1)

CASES = {
    "a bias and a residual": ((3, 4, 20), lambda y, other: y + other[0, 0] + other, 1),
    "its own square": ((3, 4, 20), lambda y, other: y * (y * y + 2), 1),
    "split channels": ((12, 4, 5), lambda y, other: y * 3 - other, 1),
    "a bias of the split channels": ((12, 4, 5), lambda y, other: y + other[0, 0], 2),
    "a term for each row": ((3, 4, 20), lambda y, other: y + other[0, :, :1], 2),
    "a further axis": ((12, 1, 20), lambda y, other: y + other[:, 0], 2),
}


@pytest.mark.parametrize("name", CASES)
def test_epilogue(name):
    shape, finish, kernels = CASES[name]

    def layer(x, other):
        return finish((x @ WEIGHTS).reshape(shape), other)

    jitted, other = fv.jit(layer, backends="cpu"), sample(shape, seed=2)
    assert_close(jitted(X, other), layer(X.astype("f8"), other), np.float32)
    assert len(jitted.explain(X, other).kernels) == kernels
