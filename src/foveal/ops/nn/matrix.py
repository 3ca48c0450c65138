"""Matrix products."""

from __future__ import annotations

from foveal.ir.arithmetic import cast
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Tensor
from foveal.ops import codes
from foveal.ops.arguments import flag, number, require, require_plain, require_rank
from foveal.ops.definition import operator
from foveal.ops.indexing import broadcast_position, broadcast_shape, pointwise
from foveal.ops.nn.movement import reshape, transpose
from foveal.ops.nn.products import SumOfProducts


@operator
def dense(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """`x @ weights.T + bias`, with weights of outputs x inputs."""
    require_rank("weights", weights, "outputs x inputs")
    outputs, inputs = weights.shape
    require(x.shape[-1:] == (inputs,), f"x of shape {x.shape} does not end in {inputs} inputs")

    def at(*indices: Expr) -> tuple[list[Expr], list[Expr]]:
        *rows, o, k = indices
        return [*rows, k], [o, k]

    product = SumOfProducts(x, weights, bias, 0, scale, zero_point)
    return product.summed((*x.shape[:-1], outputs), (inputs,), at)


@operator
def matmul(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`a @ b`, with NumPy's rules for vectors and for stacks of matrices."""
    require(a.rank and b.rank, "a and b must have at least one axis")
    left = reshape(a, (1, *a.sizes)) if a.rank == 1 else a
    right = reshape(b, (*b.sizes, 1)) if b.rank == 1 else b
    require(left.shape[-1] == right.shape[-2], f"shapes {a.shape} and {b.shape} do not multiply")

    def at(*indices: Expr) -> tuple[list[Extent], list[Extent]]:
        *stack, row, column, k = indices
        return (
            [*broadcast_position(left.shape[:-2], stack), row, k],
            [*broadcast_position(right.shape[:-2], stack), k, column],
        )

    stack = broadcast_shape(left.shape[:-2], right.shape[:-2])
    product = SumOfProducts(left, right, None, right.rank - 1, scale, zero_point)
    result = product.summed((*stack, left.shape[-2], right.shape[-1]), left.shape[-1:], at)
    if a.rank > 1 and b.rank > 1:
        return result
    *leading, rows, columns = result.sizes
    return reshape(result, (*leading, *[rows][: a.rank - 1], *[columns][: b.rank - 1]))


@operator
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`alpha * a @ b + beta * c` for floats. As in BLAS, `c` is not read if `beta` is zero."""
    require_plain("a", a)
    require(a.dtype.is_float, f"a must hold floats, not {a.dtype}")
    require(a.rank > 1 and b.rank > 1, "a and b must be matrices, or stacks of them")
    alpha, beta = number("alpha", alpha), number("beta", beta)
    left = _swap_last_axes(a) if flag("transpose_a", transpose_a) else a
    right = _swap_last_axes(b) if flag("transpose_b", transpose_b) else b
    product = matmul(codes.real(left), right)
    if c is None or not beta:
        return pointwise(lambda ab: cast(ab * alpha, a.dtype), product)
    total = pointwise(
        lambda ab, addend: cast(ab * alpha + cast(addend, ab.dtype) * beta, a.dtype),
        product,
        codes.real(c),
    )
    require(total.shape == product.shape, f"c does not broadcast to {product.shape}")
    return total


def _swap_last_axes(x: Tensor) -> Tensor:
    return transpose(x, (*range(x.rank - 2), -1, -2))
