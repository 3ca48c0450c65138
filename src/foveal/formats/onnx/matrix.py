"""Matrix products."""

from __future__ import annotations

from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.nn import einstein, elementwise, matrix

converts = Converters()
converts.add({"MatMul": lambda a, b: idioms.matmul(a, b)})


@converts("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return apply(einstein.einsum, equation, operands)


@converts("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    require(b.rank == 2, f"b must be a matrix, not {b.shape}")
    x = idioms.swap_last_axes(a) if transA and a.rank > 1 else a
    weights = b if transB else idioms.swap_last_axes(b)
    outputs = weights.shape[0]
    addend = _scaled(c, beta) if c and beta else None
    is_row = addend and addend.rank <= x.rank and addend.shape in ((outputs,), (1, outputs))
    if addend and is_row and alpha == 1:
        bias = idioms.reshape(addend, [outputs])
        return idioms.as_type(apply(matrix.dense, x, weights, bias), a.dtype)
    product = _scaled(apply(matrix.dense, x, weights), alpha)
    total = apply(elementwise.add, product, addend) if addend else product
    require(total.shape == product.shape, f"c does not broadcast to {product.shape}")
    return idioms.as_type(total, a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else apply(elementwise.multiply, x, factor)
