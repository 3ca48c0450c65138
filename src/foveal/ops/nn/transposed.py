"""Transposed convolutions, without the products with zeros that their textbook form has.

Results that lie a stride apart, those of one *phase*, use the same few taps of the filter. So each
phase is an ordinary convolution of the input, and the result is the phases interleaved.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from foveal.core.dtypes import BOOL, computing_type
from foveal.ir.arithmetic import cast, clamp, equal, select
from foveal.ir.expr import Expr
from foveal.ir.index import ravel
from foveal.ir.shapes import larger
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops.arguments import Pair, require, require_plain, require_rank, sizes
from foveal.ops.codes import zero_code
from foveal.ops.definition import operator
from foveal.ops.indexing import joined, padded
from foveal.ops.nn.convolution import first_channels, require_filters_for, require_images
from foveal.ops.nn.products import SumOfProducts
from foveal.ops.nn.windows import Padding, padding_widths, per_axis, spatial_extents, window_over
from foveal.ops.spans import Span


@dataclass(frozen=True)
class _PhaseRun:
    """Neighbouring phases that read the same inputs, each with the taps after those of the last."""

    count: int
    taps: range
    """The taps of the first phase."""
    lags: range
    """For each tap, how many inputs back it reads."""


@dataclass(frozen=True)
class _TransposedAxis:
    """One axis of a transposed convolution, whose uncropped result has *cells* of one stride."""

    extent: int
    size: int
    stride: int
    dilation: int
    wanted: Span
    """The part of the uncropped result that is wanted."""

    @property
    def cells(self) -> Span:
        """The cells that the wanted part of the result touches."""
        first = self.wanted.start // self.stride
        return Span(first, self.wanted.last // self.stride + 1 - first)

    @property
    def margins(self) -> tuple[int, int]:
        """The padding of the input, before and after, that those cells read."""
        longest_lag = (self.size - 1) * self.dilation // self.stride
        return larger(longest_lag - self.cells.start, 0), larger(
            self.cells.last + 1 - self.extent, 0
        )

    def source(self, cell: Expr, lags: range, step: Expr) -> Expr:
        """The index into the padded input that a cell reads at a `step` of its sum."""
        return cell + (self.cells.start + self.margins[0] - lags.start) - step * lags.step

    def cell_and_phase(self, index: Expr) -> tuple[Expr, Expr]:
        shifted = index + self.wanted.start % self.stride
        return shifted // self.stride, shifted % self.stride

    def phases(self) -> list[_PhaseRun]:
        """All the phases of a cell, in order, in runs that read the same inputs."""
        common = math.gcd(self.stride, self.dilation)
        tap_step, lag_step = self.stride // common, self.dilation // common
        first_taps = {k * self.dilation % self.stride: k for k in range(min(tap_step, self.size))}
        runs: list[_PhaseRun] = []
        # Phases without a tap come in runs, and a stride may be far too long to walk through.
        starts = sorted({0, *first_taps, *(phase + 1 for phase in first_taps), self.stride})
        for phase, end in itertools.pairwise(starts):
            taps = range(first_taps.get(phase, self.size), self.size, tap_step)
            lag = taps.start * self.dilation // self.stride
            lags = range(lag, lag + len(taps) * lag_step, lag_step)
            last = runs[-1] if runs else None
            if last and last.lags == lags and (not taps or taps[0] == last.taps[0] + last.count):
                runs[-1] = dataclasses.replace(last, count=last.count + end - phase)
            else:
                runs.append(_PhaseRun(end - phase, taps, lags))
        return runs


def full_extents(
    extents: Sequence[int], spans: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[int]:
    """The extents of a transposed convolution from which no padding is removed."""
    along = zip(extents, spans, strides, dilations, strict=True)
    return [(n - 1) * stride + (size - 1) * dilation + 1 for n, size, stride, dilation in along]


def _transposed_axes(
    x: Tensor, size: Pair, stride: Pair, dilation: Pair, padding: Padding, output_padding: Pair
) -> list[_TransposedAxis]:
    extents = spatial_extents(x)
    count = len(extents)
    spans, strides = per_axis("size", size, count), per_axis("stride", stride, count)
    dilations = per_axis("dilation", dilation, count)
    extra = per_axis("output_padding", output_padding, count, least=0)
    full = full_extents(extents, spans, strides, dilations)
    lengths = [n + more for n, more in zip(full, extra, strict=True)]
    surplus = [larger(m - n * s, 0) for m, n, s in zip(lengths, extents, strides, strict=True)]
    ends = padding_widths(padding, surplus, least=None)
    wanted = [Span(cut[0], n - sum(cut)) for n, cut in zip(lengths, ends, strict=True)]
    is_left = all(each.count > 0 for each in wanted) and all(extents)
    require(is_left, f"padding {padding} leaves nothing of {tuple(lengths)}")
    return list(map(_TransposedAxis, extents, spans, strides, dilations, wanted))


@operator
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    output_padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """The transposed convolution of `conv2d_transpose` over any number of axes."""
    require_filters_for(x, weights)
    outputs, *size, inputs = weights.known_shape
    axes = _transposed_axes(x, size, stride, dilation, padding, output_padding)
    first_channel = first_channels(x, weights, groups)
    source = padded(x, [(0, 0), *(each.margins for each in axes), (0, 0)], zero_code("x", x))
    product = SumOfProducts(source, weights, bias, 0, scale, zero_point)
    count = len(axes)

    def convolved(chosen: Sequence[_PhaseRun]) -> Tensor:
        """The results of these phases, as batch x (cells x phases) for each axis x outputs."""

        def at(n: Expr, *indices: Expr) -> tuple[list[Expr], list[Expr]]:
            o, *steps, c = indices[2 * count :]
            places, taps = [], []
            for axis, (each, run, step) in enumerate(zip(axes, chosen, steps, strict=True)):
                cell, phase = indices[2 * axis : 2 * axis + 2]
                places.append(each.source(cell, run.lags, step))
                taps.append(phase + run.taps.start + step * run.taps.step)
            return [n, *places, first_channel(o) + c], [o, *taps, c]

        along = zip(axes, chosen, strict=True)
        extents = [n for each, run in along for n in (each.cells.count, run.count)]
        depth = [*(len(run.taps) for run in chosen), inputs]
        return product.summed((x.shape[0], *extents, outputs), depth, at)

    def with_every_phase(*chosen: _PhaseRun) -> Tensor:
        axis = len(chosen)
        if axis == count:
            return convolved(chosen)
        parts = [with_every_phase(*chosen, run) for run in axes[axis].phases()]
        return joined(parts, 2 * axis + 2, parts[0].quantization) if parts[1:] else parts[0]

    phases = with_every_phase()

    def element(n: Expr, *position: Expr) -> Expr:
        pairs = map(_TransposedAxis.cell_and_phase, axes, position)
        return phases[n, *(index for pair in pairs for index in pair), position[-1]]

    shape = (x.shape[0], *(each.wanted.count for each in axes), outputs)
    return stage(shape, element, phases.quantization)


@operator
def conv2d_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    output_padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """The transposed convolution of an NHWC image: the sum of a filter laid at each pixel.

    Weights are outputs x height x width x inputs per group. `output_padding` extends the result at
    its end, and `padding` is then removed from it.
    """
    require_images(x, weights)
    return conv_transpose(
        x,
        weights,
        bias,
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        dilation=dilation,
        groups=groups,
        scale=scale,
        zero_point=zero_point,
    )


@operator
def sum_windows(
    x: Tensor,
    size: Pair,
    *,
    extents: Pair,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
) -> Tensor:
    """An image of `extents` on which the windows in `x` are summed: `im2col` transposed."""
    require_plain("x", x)
    require_rank("x", x, "batch x windows x elements")
    image = Tensor((x.shape[0], *sizes("extents", extents, least=1), 1), x.dtype)
    window = window_over(image, size, stride, dilation, padding)
    channels, left_over = divmod(x.known_extent(2), math.prod(window.size))
    require(
        x.shape[1] == math.prod(window.counts) and not left_over,
        f"x of shape {x.shape} does not hold {window.counts} windows of {window.size}",
    )

    def element(n: Expr, *position: Expr) -> Expr:
        def term(*step: Expr) -> Expr:
            covers, places = cast(True, BOOL), []
            for slide, index, tap in zip(window.slides, position[:-1], step, strict=True):
                origin = index + slide.before - tap * slide.dilation
                places.append(clamp(origin // slide.stride, 0, slide.count - 1))
                covers &= equal(places[-1] * slide.stride, origin)
            entry = ravel(step, window.size) * channels + position[-1]
            value = cast(x[n, ravel(places, window.counts), entry], computing_type(x.dtype))
            return select(covers, value, 0)

        return cast(reduce("add", window.size, term), x.dtype)

    return stage((*image.shape[:-1], channels), element)
