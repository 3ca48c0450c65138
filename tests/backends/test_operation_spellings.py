"""Each row of the IR's table of operations, as the code generators render or expand it."""

import numpy as np
import pytest
from operator_checks import on

from foveal.core.dtypes import BOOL, FLOAT32, FLOAT64, INT16, UINT8
from foveal.ir.arithmetic import op
from foveal.ir.operations import INTEGER, OPERATIONS, Operation, declare
from foveal.ir.tensor import Tensor
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.runtime.api.direct import Direct


@Direct
@operator
def applied(a: Tensor, b: Tensor, c: Tensor, *, names: tuple[str, ...]) -> tuple[Tensor, ...]:
    """Each named operation, on as many of the tensors as it takes."""
    return tuple(
        pointwise(
            lambda *xs, name=name: op(name, *xs), *(a, b, c)[: len(OPERATIONS[name].operands)]
        )
        for name in names
    )


def operands(dtype):
    """Positive and small, so that every operation is defined on them."""
    return np.random.default_rng(0).uniform(1, 8, (3, 37)).astype(dtype.numpy)


@on("cpu", "opencl")
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, INT16, UINT8], ids=str)
def test_every_operation_has_its_numpy_value(dtype, backend):
    rows = [
        row
        for row in OPERATIONS.values()
        if row.folds and any(row.accepts([dtype] * len(row.operands), out) for out in (dtype, BOOL))
    ]
    arrays = operands(dtype)
    results = applied(*arrays, names=tuple(row.name for row in rows))
    for row, found in zip(rows, results, strict=True):
        expected = row.numpy(*arrays[: len(row.operands)])
        np.testing.assert_allclose(found, expected, rtol=1e-6, err_msg=row.name, strict=True)


def test_a_row_with_an_expansion_needs_no_rendering(backend, request):
    def expansion(node):
        a, b = node.args
        return (a & b) + ((a ^ b) >> 1)

    name = declare(Operation("halving_add", (INTEGER, INTEGER), INTEGER, expansion=expansion))
    request.addfinalizer(lambda: OPERATIONS.pop(name))
    a, b = np.random.default_rng(0).integers(0, 256, (2, 37), np.uint8)
    found = applied(a, b, a, names=(name,))
    np.testing.assert_array_equal(found, (a.astype(int) + b) // 2)
