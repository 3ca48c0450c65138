"""The geometry of a window that slides over an NHWC image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from foveal.ir.expr import Expr, Operand
from foveal.ir.index import known
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import Pair, flag, is_listed, one_of, pair, require, require_rank
from foveal.ops.indexing import padded

Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]
""""valid", "same", "same_lower", a number, (rows, columns), or ((top, bottom), (left, right))."""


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
        return (self.size - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        """How many positions the window takes."""
        room = self.before + self.extent + self.after - self.reach
        if not self.ceil_mode:
            return room // self.stride + 1
        # A last window that would start in the padding is dropped.
        return min(-(-room // self.stride), (self.before + self.extent - 1) // self.stride) + 1

    @property
    def margins(self) -> tuple[int, int]:
        """How far the first and last windows overhang the input."""
        end = (self.count - 1) * self.stride + self.reach
        return self.before, max(end - self.before - self.extent, 0)

    def tap(self, position: Expr, offset: Expr) -> Expr:
        """An index into the padded input."""
        return position * self.stride + offset * self.dilation


@dataclass(frozen=True)
class Window:
    rows: Slide
    columns: Slide

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def counts(self) -> tuple[int, int]:
        return self.rows.count, self.columns.count

    def pad(self, x: Tensor, fill: Operand) -> Tensor:
        return padded(x, [(0, 0), self.rows.margins, self.columns.margins, (0, 0)], fill)

    def tap(self, y: Expr, x: Expr, dy: Expr, dx: Expr) -> tuple[Expr, Expr]:
        return self.rows.tap(y, dy), self.columns.tap(x, dx)


def window_over(
    x: Tensor, size: Pair, stride: Pair, dilation: Pair, padding: Padding, ceil_mode: bool = False
) -> Window:
    require_rank("x", x, "batch x height x width x channels")
    sizes, strides = pair("size", size), pair("stride", stride)
    dilations, ceil_mode = pair("dilation", dilation), flag("ceil_mode", ceil_mode)
    slides = []
    for axis in range(2):
        extent, reach = known(x.shape[1 + axis]), (sizes[axis] - 1) * dilations[axis] + 1
        before, after = _padding_along(axis, padding, extent, reach, strides[axis])
        slides.append(
            Slide(extent, sizes[axis], strides[axis], dilations[axis], before, after, ceil_mode)
        )
    window = Window(*slides)
    require(min(window.counts) > 0, f"a {sizes} window does not fit in an input of {x.shape}")
    return window


def _padding_along(
    axis: int, padding: Padding, extent: int, reach: int, stride: int
) -> tuple[int, int]:
    if isinstance(padding, str):
        mode = one_of("padding", padding, ("valid", "same", "same_lower"))
        total = 0 if mode == "valid" else max((extent - 1) // stride * stride + reach - extent, 0)
        before = total - total // 2 if mode == "same_lower" else total // 2
        return before, total - before
    if isinstance(padding, int) or not is_listed(padding):
        return pair("padding", padding, least=0)
    require(len(padding) == 2, f"padding must give rows and columns, not {padding!r}")
    return pair("padding", padding[axis], least=0)
