"""Reductions over any set of axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from foveal.core.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    DType,
    computing_type,
    working_float,
)
from foveal.core.quantization import Quantization
from foveal.ir.arithmetic import cast, equal, is_nan, select
from foveal.ir.expr import Expr, Extent, Operand
from foveal.ir.index import as_index, volume
from foveal.ir.tensor import Tensor, neutral, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import Axes, axes_of, axis_of, flag, one_of, require, require_plain
from foveal.ops.definition import operator
from foveal.ops.indexing import with_index

_MOST_FLOAT32_FACTORS = 128


def reduced(
    x: Tensor,
    axes: Sequence[int],
    keepdims: bool,
    kind: str,
    term: Callable[[Sequence[Extent]], Expr],
    finish: Callable[[Expr], Expr] = lambda total: total,
    quantization: Quantization | None = None,
) -> Tensor:
    """The stage that combines `term(position)` along `axes` of `x`, and applies `finish`."""
    removed, keepdims = sorted(axes), flag("keepdims", keepdims)
    remaining = [axis for axis in range(x.rank) if keepdims or axis not in removed]

    def element(*position: Expr) -> Expr:
        def at(*step: Expr) -> Expr:
            indices = dict(zip([*remaining, *removed], [*position, *step], strict=True))
            return term([indices[axis] for axis in range(x.rank)])

        return finish(reduce(kind, [x.shape[axis] for axis in removed], at))

    return stage(
        [1 if axis in removed else x.shape[axis] for axis in remaining], element, quantization
    )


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
            codes.require_code_type(x.dtype)
            self.quantization = codes.result_quantization(
                scale, zero_point, x.dtype, default=x.quantization
            )

    def term(self, position: Sequence[Extent]) -> Expr:
        """The element at `position`, in the type of the sum."""
        value = codes.centred(self._x, position) if self.quantization else self._x[position]
        return cast(value, self._accumulator)

    def finish(self, total: Expr, count: Operand) -> Expr:
        """The result for a `total` of `count` terms, as a float or a code."""
        x, result = self._x, self.quantization
        total = cast(total, working_float(x.dtype))
        if result is None:
            return cast(total / cast(count, total.dtype), x.dtype if x.dtype.is_float else FLOAT32)
        factor = float(codes.rescaling(codes.uniform("x", x)[0], result.scales[0]))
        quanta = total * factor / cast(count, FLOAT32)
        return codes.round_to_code(quanta, result.zero_points[0], x.dtype)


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
    require(not x.quantization or count != 0, "x has no elements along the axes")
    return reduced(
        x,
        chosen,
        keepdims,
        "add",
        averaging.term,
        lambda total: averaging.finish(total, count),
        averaging.quantization,
    )


def combining_type(kind: str, x: Tensor, axes: Sequence[int]) -> DType:
    """The type in which to add or multiply the elements along `axes`.

    Every factor adds its rounding error to a product, in whatever order they are taken.
    """
    count = as_index(volume(x.shape[axis] for axis in axes)).bounds[1]
    is_long_product = kind == "mul" and x.dtype.is_float and count > _MOST_FLOAT32_FACTORS
    return FLOAT64 if is_long_product else computing_type(x.dtype)


def _total(
    kind: str, x: Tensor, axes: Axes, keepdims: bool, term: Callable[[Expr], Expr] = lambda v: v
) -> Tensor:
    require_plain("x", x)
    chosen = axes_of(x, axes)
    if x.dtype.is_float:
        working, result = combining_type(kind, x, chosen), x.dtype
    else:
        working = result = UINT64 if x.dtype.is_integer and not x.dtype.is_signed else INT64
    return reduced(
        x,
        chosen,
        keepdims,
        kind,
        lambda position: term(cast(x[position], working)),
        lambda total: cast(total, result),
    )


@operator
def sum(
    x: Tensor,
    axes: Axes = None,
    *,
    keepdims: bool = False,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """The sum along `axes`. As in NumPy, integers sum in 64 bits. Codes are rounded once."""
    if not x.quantization:
        codes.require_no_scale(scale, zero_point)
        return _total("add", x, axes, keepdims)
    chosen = axes_of(x, axes)
    result = codes.result_quantization(scale, zero_point, x.dtype)
    exact = Averaging(x, volume(x.shape[axis] for axis in chosen), scale, zero_point)
    return reduced(
        x, chosen, keepdims, "add", exact.term, lambda total: exact.finish(total, 1), result
    )


@operator
def sum_squares(x: Tensor, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The sum of the squares along `axes`. Integers sum in 64 bits."""
    return _total("add", x, axes, keepdims, lambda value: value * value)


@operator
def prod(x: Tensor, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The product along `axes`. As in NumPy, integers multiply in 64 bits."""
    return _total("mul", x, axes, keepdims)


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


def _arg_extreme(kind: str, x: Tensor, axis: int, keepdims: bool, last: bool, nan: str) -> Tensor:
    """The index of the extreme along `axis`. One reduction finds it, and another its place."""
    axis, last = axis_of(x, axis), flag("last", last)
    nan_loses = one_of("nan", nan, ("wins", "loses")) == "loses"
    require(x.shape[axis] != 0, "x has no elements along the axis")
    if x.quantization:
        codes.uniform("x", x)

    def contender(position: Sequence[Extent]) -> Expr:
        value = cast(x[position], computing_type(x.dtype))
        return select(is_nan(value), neutral(kind, value.dtype), value) if nan_loses else value

    extreme = reduced(x, [axis], True, kind, contender)

    def place(position: Sequence[Extent]) -> Expr:
        value = contender(position)
        wins = equal(value, extreme[with_index(position, axis, 0)]) | is_nan(value)
        return select(wins, cast(position[axis], INT32), 0 if last else x.sizes[axis] - 1)

    return reduced(x, [axis], keepdims, "max" if last else "min", place)


@operator
def arg_max(
    x: Tensor, axis: int = -1, *, keepdims: bool = False, last: bool = False, nan: str = "wins"
) -> Tensor:
    """The int32 index of the largest element along `axis`: the first of equals, or the `last`.

    A NaN wins, as in NumPy. With `nan="loses"` it counts as the least value, as in LiteRT.
    """
    return _arg_extreme("max", x, axis, keepdims, last, nan)


@operator
def arg_min(
    x: Tensor, axis: int = -1, *, keepdims: bool = False, last: bool = False, nan: str = "wins"
) -> Tensor:
    """The int32 index of the smallest element along `axis`, by the rules of `arg_max`."""
    return _arg_extreme("min", x, axis, keepdims, last, nan)


@operator
def hardmax(x: Tensor, axis: int = -1) -> Tensor:
    """One at the `arg_max` along `axis`, and zero elsewhere."""
    require_plain("x", x)
    axis = axis_of(x, axis)
    best = arg_max(x, axis, keepdims=True)

    def element(*position: Expr) -> Expr:
        is_best = equal(best[with_index(position, axis, 0)], cast(position[axis], INT32))
        return cast(is_best, x.dtype)

    return stage(x.shape, element)
