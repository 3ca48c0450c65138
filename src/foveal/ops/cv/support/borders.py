"""Reading an image beyond its edges, and the stencils that do so."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from foveal.core.dtypes import FLOAT64
from foveal.ir.arithmetic import const, equal, select, within
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.tensor import Stage
from foveal.ops.arguments import number, one_of, require
from foveal.ops.cv.support.pixels import channel_count, convert, resized_like
from foveal.ops.roles import Image

EXTENDING_BORDERS = ("reflect101", "replicate", "reflect", "wrap", "constant")

Border: TypeAlias = str
"""One of `EXTENDING_BORDERS`, or "valid", with which the result shrinks instead."""

BorderValue: TypeAlias = float | Sequence[float]
"""What a "constant" border holds: one number, or one for each channel."""


@dataclass(frozen=True)
class Extended:
    """An image that can be read at any row and column, by its border rule."""

    image: Image
    border: Border
    value: BorderValue = 0

    def __post_init__(self) -> None:
        one_of("border", self.border, EXTENDING_BORDERS)
        channels = channel_count(self.image)
        require(
            len(self._values) in (1, channels),
            f"border_value must be one number, or one for each of {channels} channel(s)",
        )

    @property
    def _values(self) -> list[float]:
        return [number("border_value", v) for v in np.ravel(np.array(self.value, object))]

    def fill(self, *channel: Extent) -> Expr:
        """The sample that a "constant" border holds in a channel."""
        first, *others = (convert(const(v, FLOAT64), self.image.dtype) for v in self._values)
        for place, other in enumerate(others, 1):
            first = select(equal(channel[0], place), other, first)
        return first

    def __getitem__(self, position: Sequence[Extent]) -> Expr:
        y, x, *channel = map(as_index, position)
        height, width = self.image.shape[:2]
        rule = "replicate" if self.border == "constant" else self.border
        row, column = within(rule, y, height), within(rule, x, width)
        sample = self.image[row, column, *channel]
        if self.border != "constant":
            return sample
        # Where the border rule has moved an index, that index was outside.
        return select(equal(row, y) & equal(column, x), sample, self.fill(*channel))


def with_border(image: Image, widths: Sequence[int], border: Border, value: BorderValue) -> Stage:
    """The image with its border written out, to `widths` of (top, right, bottom, left)."""
    top, right, bottom, left = widths
    source = Extended(image, border, value)
    height, width = image.shape[0] + top + bottom, image.shape[1] + left + right
    return resized_like(image, height, width, lambda y, x, *c: source[y - top, x - left, *c])


Taps: TypeAlias = Callable[[Extent, Extent], Expr]
"""A function from rows down and columns right of the centre to the sample, in the same channel."""


def stencil(
    image: Image,
    size: tuple[int, int],
    border: Border,
    border_value: BorderValue,
    element: Callable[[Taps], Expr],
) -> Stage:
    """The image of `element` of the (rows, columns) window around each sample.

    The centre is at `size // 2`, so an even window reaches one further up and left.
    """
    (height, width), (rows, columns) = image.shape[:2], size
    if one_of("border", border, (*EXTENDING_BORDERS, "valid")) != "valid":
        source: Extended | Image = Extended(image, border, border_value)
        top = left = 0
    else:
        source, top, left = image, rows // 2, columns // 2
        height, width = height - rows + 1, width - columns + 1
        require(
            height > 0 and width > 0,
            f'with border="valid", the image must be at least {rows} x {columns}, '
            f"but its shape is {image.shape}",
        )

    def at(y: Expr, x: Expr, *channel: Expr) -> Expr:
        return element(lambda down, right: source[y + top + down, x + left + right, *channel])

    return resized_like(image, height, width, at)


def offsets(size: int) -> range:
    """The taps of a window, counted from its centre."""
    return range(-(size // 2), size - size // 2)
