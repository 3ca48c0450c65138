"""Reductions over any set of axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from foveal.core.dtypes import FLOAT32, INT32, INT64, UINT64, working_float
from foveal.core.quantization import Quantization
from foveal.ir.arithmetic import cast
from foveal.ir.expr import Expr, Extent, Operand
from foveal.ir.index import as_index, volume
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import Axes, axes_of, flag, require, require_plain
from foveal.ops.definition import operator


def reduced(
    x: Tensor,
    axes: Sequence[int],
    keepdims: bool,
    kind: str,
    term: Callable[[Sequence[Extent]], Expr],
    finish: Callable[[Expr], Expr] = lambda total: total,
    quantization: Quantization | None = None,
) -> Tensor:
    """Combines `term(position)` along `axes` of `x`, and applies `finish` to each total."""
    removed, keepdims = sorted(axes), flag("keepdims", keepdims)
    kept = [axis for axis in range(x.rank) if keepdims or axis not in removed]

    def element(*position: Expr) -> Expr:
        def at(*step: Expr) -> Expr:
            indices = dict(zip([*kept, *removed], [*position, *step], strict=True))
            return term([indices[axis] for axis in range(x.rank)])

        return finish(reduce(kind, [x.shape[axis] for axis in removed], at))

    return stage([1 if axis in removed else x.shape[axis] for axis in kept], element, quantization)


class Averaging:
    """The arithmetic of a mean of up to `most` elements.

    Codes and integers of up to 32 bits sum exactly; the rest sum in float32 or better.
    """

    def __init__(
        self, x: Tensor, most: Extent, scale: float | None, zero_point: int | None
    ) -> None:
        self._x = x
        self._accumulator = working_float(x.dtype)
        if not x.dtype.is_float and x.dtype.bits <= 32:
            largest = as_index(most).bounds[1] * 2**x.dtype.bits
            self._accumulator = INT32 if INT32.holds(-largest, largest) else INT64
        self.quantization: Quantization | None = None
        if x.quantization is None:
            codes.require_no_scale(scale, zero_point)
        else:
            require(x.dtype.bits == 8, f"x must have 8-bit codes, not {x.dtype}")
            self.quantization = codes.result_quantization(
                scale, zero_point, x.dtype, default=x.quantization
            )

    def term(self, position: Sequence[Extent]) -> Expr:
        value = codes.centred(self._x, position) if self.quantization else self._x[position]
        return cast(value, self._accumulator)

    def finish(self, total: Expr, count: Operand) -> Expr:
        x, result = self._x, self.quantization
        total = cast(total, working_float(x.dtype))
        if result is None:
            return cast(total / cast(count, total.dtype), x.dtype if x.dtype.is_float else FLOAT32)
        factor = float(codes.rescaling(codes.uniform("x", x)[0], result.scales[0]))
        steps = total * factor / cast(count, FLOAT32)
        return codes.round_to_code(steps, result.zero_points[0], x.dtype)


@operator
def mean(
    x: Tensor,
    axes: Axes = None,
    *,
    keepdims: bool = False,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """The mean along `axes`. Plain integers give float32."""
    chosen = axes_of(x, axes)
    count = volume(x.shape[axis] for axis in chosen)
    averaging = Averaging(x, count, scale, zero_point)
    require(count != 0 or not x.quantization, "x has no elements along the axes")
    return reduced(
        x,
        chosen,
        keepdims,
        "add",
        averaging.term,
        lambda total: averaging.finish(total, count),
        averaging.quantization,
    )


@operator
def sum(x: Tensor, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The sum along `axes`. As in NumPy, integers sum in 64 bits."""
    require_plain("x", x)
    if x.dtype.is_float:
        working, result = working_float(x.dtype), x.dtype
    else:
        working = result = UINT64 if x.dtype.is_integer and not x.dtype.is_signed else INT64
    return reduced(
        x,
        axes_of(x, axes),
        keepdims,
        "add",
        lambda position: cast(x[position], working),
        lambda total: cast(total, result),
    )


def _extreme(kind: str, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    chosen = axes_of(x, axes)
    require(all(x.shape[axis] != 0 for axis in chosen), "x has no elements along the axes")
    if x.quantization:
        codes.uniform("x", x)
    return reduced(x, chosen, keepdims, kind, x.__getitem__, quantization=x.quantization)


@operator
def max(x: Tensor, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element along `axes`; NaN if there is one."""
    return _extreme("max", x, axes, keepdims)


@operator
def min(x: Tensor, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element along `axes`; NaN if there is one."""
    return _extreme("min", x, axes, keepdims)
