"""Pooling over the rows and columns of NHWC images."""

from __future__ import annotations

import numpy as np

from foveal.core.dtypes import FLOAT32
from foveal.ir.arithmetic import maximum
from foveal.ir.expr import Expr
from foveal.ir.index import volume
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import Pair, flag
from foveal.ops.definition import operator
from foveal.ops.nn.reduction import Averaging
from foveal.ops.nn.windows import Padding, Slide, window_over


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
    window = window_over(x, size, size if stride is None else stride, dilation, padding, ceil_mode)
    if x.quantization:
        codes.uniform("x", x)
    source = window.pad(x, x.dtype.limits[0])

    def element(n: Expr, y: Expr, u: Expr, c: Expr) -> Expr:
        return reduce("max", window.size, lambda *step: source[n, *window.tap(y, u, *step), c])

    return stage((x.shape[0], *window.counts, x.shape[3]), element, x.quantization)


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
    window = window_over(x, size, size if stride is None else stride, dilation, padding, ceil_mode)
    source = window.pad(x, codes.zero_code("x", x))
    averaging = Averaging(source, volume(window.size), scale, zero_point)
    count_padding = flag("count_padding", count_padding)

    def element(n: Expr, y: Expr, u: Expr, c: Expr) -> Expr:
        total = reduce(
            "add", window.size, lambda *step: averaging.term((n, *window.tap(y, u, *step), c))
        )
        taps = _taps(window.rows, count_padding, y) * _taps(window.columns, count_padding, u)
        return averaging.finish(total, maximum(taps, 1))

    return stage((x.shape[0], *window.counts, x.shape[3]), element, averaging.quantization)


def _taps(slide: Slide, count_padding: bool, position: Expr) -> Expr:
    """How many of a window's elements count, along one axis."""
    low, high = (-slide.before, slide.extent + slide.after) if count_padding else (0, slide.extent)
    starts = np.arange(slide.count) * slide.stride - slide.before
    first, end = (
        np.clip(-((starts - edge) // slide.dilation), 0, slide.size) for edge in (low, high)
    )
    return codes.per_channel(end - first, FLOAT32, position)
