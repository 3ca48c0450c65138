"""The geometry of a window that slides over the axes between a batch and its channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from foveal.core.dtypes import INT32
from foveal.ir.expr import Expr, Extent, Operand
from foveal.ir.shapes import larger, smaller
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import Pair, flag, integer, is_listed, one_of, require, sizes
from foveal.ops.indexing import padded

Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]
"""A padding: "valid", "same", "same_lower", a number, or per axis a number or (before, after)."""

_WIDEST_UNTRIMMED_MARGINS = 32
"""The most padding with which a window is never trimmed.

Ordinary windows then have definitions that are alike for all extents.
"""


@dataclass(frozen=True)
class Slide:
    """A window's travel along one axis."""

    extent: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool

    @property
    def reach(self) -> int:
        """The length of input that the dilated window covers."""
        return (self.size - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        """How many positions the window takes."""
        room = self.before + self.extent + self.after - self.reach
        if not self.ceil_mode:
            return room // self.stride + 1
        # A last window that would start in the padding is dropped.
        last = (self.before + self.extent - 1) // self.stride
        return smaller((room + self.stride - 1) // self.stride, last) + 1

    @property
    def margins(self) -> tuple[int, int]:
        """The padding asked for, and more where a last window overhangs it."""
        if not self.ceil_mode:
            return self.before, self.after
        end = (self.count - 1) * self.stride + self.reach
        return self.before, larger(end - self.before - self.extent, self.after)

    @property
    def idle_taps(self) -> tuple[int, int]:
        """How many taps at each end of the window never reach the input, if margins are wide."""
        if sum(self.margins) <= _WIDEST_UNTRIMMED_MARGINS:
            return 0, 0
        travel = (self.count - 1) * self.stride
        # For a symbolic extent, these guard that it is long enough to have no idle taps.
        last = int(min(self.size - 1, (self.before + self.extent - 1) // self.dilation))
        first = int(min(last, max(0, -((travel - self.before) // self.dilation))))
        return first, self.size - 1 - last

    def trimmed(self) -> Slide:
        """The same positions, of a window without its idle taps. Its padding may be negative."""
        first, last = self.idle_taps
        if not (first or last):
            return self
        inner = replace(
            self, size=self.size - first - last, before=self.before - first * self.dilation
        )
        end = (self.count - 1) * self.stride + inner.reach
        return replace(inner, after=end - inner.before - self.extent, ceil_mode=False)

    def tap(self, position: Expr, offset: Expr) -> Expr:
        """The index into the padded input of a window's tap `offset` at a result's `position`."""
        return position * self.stride + offset * self.dilation


@dataclass(frozen=True)
class WindowGeometry:
    """The travel of a convolution's or a pool's window along each spatial axis."""

    slides: tuple[Slide, ...]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(slide.size for slide in self.slides)

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of positions along each axis, which are the result's extents."""
        return tuple(slide.count for slide in self.slides)

    def trimmed(self) -> WindowGeometry:
        """The same positions, of a window without the taps that never reach the input."""
        return WindowGeometry(tuple(slide.trimmed() for slide in self.slides))

    def result_shape(self, x: Tensor, channels: Extent) -> tuple[Extent, ...]:
        return (x.shape[0], *(slide.count for slide in self.slides), channels)

    def pad(self, x: Tensor, fill: Operand) -> Tensor:
        """`x` with the margins of `fill` that `tap` indexes into."""
        return padded(x, [(0, 0), *(slide.margins for slide in self.slides), (0, 0)], fill)

    def tap(self, position: Sequence[Expr], step: Sequence[Expr], channel: Expr) -> list[Expr]:
        """The position in the padded input of a `step` of the window at a result's `position`."""
        along = zip(self.slides, position[1:], step, strict=False)
        return [position[0], *(slide.tap(at, offset) for slide, at, offset in along), channel]


def spatial_extents(x: Tensor) -> tuple[int, ...]:
    """The extents of `x` between its batch and its channels."""
    require(
        x.rank >= 3,
        f"x must be batch x height x width x channels, or the like, but its shape is {x.shape}",
    )
    return x.sizes[1:-1]


def sizes_per_axis(name: str, value: Pair, count: int, least: int | None = 1) -> tuple[int, ...]:
    """A size for each of `count` axes, where a single one serves them all. Any may be symbolic."""
    values = sizes(name, value, least)
    require(len(values) in (1, count), f"{name} must be one number or {count}, not {value!r}")
    require(all(INT32.holds(each, each) for each in values), f"{name} is too large")
    return values * (count // len(values))


def per_axis(name: str, value: Pair, count: int, least: int = 1) -> tuple[int, ...]:
    """A number for each of `count` axes, as from `sizes_per_axis`, but compiled in."""
    return tuple(map(int, sizes_per_axis(name, value, count, least)))


def positive(name: str, value: int) -> int:
    """A checked whole number that is at least 1 and fits int32."""
    return per_axis(name, integer(name, value), 1)[0]


def window_over(
    x: Tensor, size: Pair, stride: Pair, dilation: Pair, padding: Padding, ceil_mode: bool = False
) -> WindowGeometry:
    """The geometry of a window over `x`, from an operator's arguments, which it checks."""
    extents = spatial_extents(x)
    count, ceil_mode = len(extents), flag("ceil_mode", ceil_mode)
    spans, strides = sizes_per_axis("size", size, count), per_axis("stride", stride, count)
    dilations = per_axis("dilation", dilation, count)
    along = list(zip(extents, spans, strides, dilations, strict=True))
    is_same = isinstance(padding, str) and padding != "valid"
    overhangs = [overhang(n, (k - 1) * d + 1, s) if is_same else 0 for n, k, s, d in along]
    ends = padding_widths(padding, overhangs)
    window = WindowGeometry(
        tuple(Slide(*each, *ends[axis], ceil_mode) for axis, each in enumerate(along))
    )
    fits = all(slide.count > 0 for slide in window.slides)
    require(fits, f"a {spans} window does not fit in an input of {x.shape}")
    return window


def overhang(extent: int, reach: int, stride: int) -> int:
    """The padding with which a window takes one position for each stride of the input."""
    return larger(reach - 1 - (extent - 1) % stride, 0)


def padding_widths(
    padding: Padding, totals: Sequence[int], least: int | None = 0
) -> list[tuple[int, int]]:
    """The padding (before, after) for each axis. "same" shares `totals` between the two ends."""
    if isinstance(padding, str):
        mode = one_of("padding", padding, ("valid", "same", "same_lower"))
        halves = [(0, 0) if mode == "valid" else (n // 2, n - n // 2) for n in totals]
        return [(more, less) for less, more in halves] if mode == "same_lower" else halves
    if isinstance(padding, int) or not is_listed(padding):
        return [_ends(padding, least)] * len(totals)
    axes = "rows and columns" if len(totals) == 2 else f"{len(totals)} axes"
    require(len(padding) == len(totals), f"padding must give {axes}, not {padding!r}")
    return [_ends(each, least) for each in padding]


def _ends(padding: Any, least: int | None) -> tuple[int, int]:
    before, after = sizes_per_axis("padding", padding, 2, least)
    return before, after
