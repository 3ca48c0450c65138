"""Pooling over the axes between a batch and its channels, such as those of NHWC images."""

from __future__ import annotations

import functools

from foveal.core.dtypes import FLOAT32, INT32
from foveal.core.errors import UnsupportedError
from foveal.ir.arithmetic import cast, clamp, equal, is_nan, maximum, op, select
from foveal.ir.expr import Expr
from foveal.ir.index import ravel, volume
from foveal.ir.lookups import lookup
from foveal.ir.shapes import certainly_same_shape
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import Pair, flag, one_of, require, require_plain
from foveal.ops.codes import float_result
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.nn.norms import magnitude_power, root
from foveal.ops.nn.reduction import Averaging
from foveal.ops.nn.windows import (
    Padding,
    Slide,
    WindowGeometry,
    per_axis,
    positive,
    spatial_extents,
    window_over,
)


def _window(
    x: Tensor, size: Pair, stride: Pair | None, dilation: Pair, padding: Padding, ceil_mode: bool
) -> WindowGeometry:
    return window_over(x, size, size if stride is None else stride, dilation, padding, ceil_mode)


@operator
def max_pool(
    x: Tensor,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window, padding aside. `stride` defaults to `size`."""
    window = _window(x, size, stride, dilation, padding, ceil_mode).trimmed()
    if x.quantization:
        codes.uniform("x", x)
    source = window.pad(x, x.dtype.limits[0])

    def element(*at: Expr) -> Expr:
        return reduce("max", window.size, lambda *step: source[window.tap(at, step, at[-1])])

    return stage(window.result_shape(x, x.shape[-1]), element, x.quantization)


@operator
def average_pool(
    x: Tensor,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    dilation: Pair = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """The mean of each window. Padding counts as zeros only with `count_padding`."""
    whole = _window(x, size, stride, dilation, padding, ceil_mode)
    window = whole.trimmed()
    source = window.pad(x, codes.zero_code("x", x))
    averaging = Averaging(source, volume(window.size), scale, zero_point)
    count_padding = flag("count_padding", count_padding)

    def element(*at: Expr) -> Expr:
        total = reduce(
            "add", window.size, lambda *step: averaging.term(window.tap(at, step, at[-1]))
        )
        first, *others = (
            _taps(slide, count_padding, index)
            for slide, index in zip(whole.slides, at[1:-1], strict=True)
        )
        return averaging.finish(total, maximum(functools.reduce(Expr.__mul__, others, first), 1))

    return stage(window.result_shape(x, x.shape[-1]), element, averaging.quantization)


def _taps(slide: Slide, count_padding: bool, position: Expr) -> Expr:
    """How many of a window's elements count, along one axis."""
    before, after = (slide.before, slide.after) if count_padding else (0, 0)
    if certainly_same_shape(slide.margins, (before, after)):
        return cast(slide.size, FLOAT32)

    def counted(index: Expr) -> Expr:
        start = index * slide.stride - slide.before
        first, end = (
            clamp((edge - start + slide.dilation - 1) // slide.dilation, 0, slide.size)
            for edge in (-before, slide.extent + after)
        )
        return cast(end - first, FLOAT32)

    return lookup([slide.count], counted)[position]


@operator
def l2_pool(
    x: Tensor,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    dilation: Pair = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """The root of each window's mean square."""

    def square(*position: Expr) -> Expr:
        value = (codes.centred if x.quantization else codes.real_at)(x, position)
        return value * value

    if x.quantization and x.dtype.bits != 8:
        raise UnsupportedError(f"it is not implemented for codes of {x.dtype}")
    means = average_pool(
        stage(x.shape, square),
        size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        count_padding=count_padding,
    )
    if not x.quantization:
        codes.require_no_scale(scale, zero_point)
        return pointwise(lambda mean: cast(op("sqrt", mean), float_result(x)), means)
    result = codes.result_quantization(scale, zero_point, x.dtype, default=x.quantization)
    factor = float(codes.rescaling(codes.uniform("x", x)[0], result.scales[0]))
    return pointwise(
        lambda mean: codes.round_to_code(op("sqrt", mean) * factor, result.zero_points[0], x.dtype),
        means,
        quantization=result,
    )


@operator
def lp_pool(
    x: Tensor,
    size: Pair,
    *,
    p: int = 2,
    stride: Pair | None = None,
    padding: Padding = "valid",
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The `p`-norm of each window."""
    require_plain("x", x)
    p = positive("p", p)
    window = _window(x, size, stride, dilation, padding, ceil_mode).trimmed()
    source = window.pad(pointwise(lambda value: magnitude_power(value, p), codes.real(x)), 0)

    def element(*at: Expr) -> Expr:
        total = reduce("add", window.size, lambda *step: source[window.tap(at, step, at[-1])])
        return cast(root(total, p), float_result(x))

    return stage(window.result_shape(x, x.shape[-1]), element)


@operator
def argmax_pool(
    x: Tensor,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    dilation: Pair = 1,
    ceil_mode: bool = False,
    within: str = "window",
) -> Tensor:
    """The place of each window's first maximum: a row-major index `within` the window or image."""
    in_image = one_of("within", within, ("window", "image")) == "image"
    whole = _window(x, size, stride, dilation, padding, ceil_mode)
    window = whole.trimmed()
    source, extents = window.pad(x, 0), spatial_extents(x)
    peaks = max_pool(
        x, size, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode
    )

    def element(*at: Expr) -> Expr:
        def candidate(*step: Expr) -> Expr:
            tap = window.tap(at, step, at[-1])
            place = [i - slide.before for i, slide in zip(tap[1:-1], window.slides, strict=True)]
            is_peak = equal(source[tap], peaks[at]) | is_nan(source[tap])
            for index, extent in zip(place, extents, strict=True):
                is_peak &= (index >= 0) & (index < extent)
            in_whole = [i + slide.idle_taps[0] for i, slide in zip(step, whole.slides, strict=True)]
            number = ravel(place, extents) if in_image else ravel(in_whole, whole.size)
            return select(is_peak, cast(number, INT32), INT32.limits[1])

        return reduce("min", window.size, candidate)

    return stage(peaks.shape, element)


@operator
def max_unpool(x: Tensor, indices: Tensor, size: Pair) -> Tensor:
    """`x` with each element at its index within a window of zeros."""
    extents = spatial_extents(x)
    sizes = per_axis("size", size, len(extents))
    require(
        indices.shape == x.shape and indices.dtype.is_integer,
        f"indices must be integers of shape {x.shape}, not {indices}",
    )

    def element(n: Expr, *position: Expr) -> Expr:
        along = list(zip(position[:-1], sizes, strict=True))
        source = [n, *(index // k for index, k in along), position[-1]]
        own = ravel([index % k for index, k in along], sizes)
        wide = indices.dtype if indices.dtype.bits >= 32 else INT32
        is_chosen = equal(cast(indices[source], wide), cast(own, wide))
        return select(is_chosen, x[source], codes.zero_code("x", x))

    enlarged = [extent * k for extent, k in zip(extents, sizes, strict=True)]
    return stage((x.shape[0], *enlarged, x.shape[-1]), element, x.quantization)
