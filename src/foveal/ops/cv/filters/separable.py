"""Windows that are worked through one axis at a time: down the columns, then across the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from foveal.ir.expr import Const, Expr, Extent
from foveal.ir.tensor import Stage, Tensor
from foveal.ops.arguments import one_of, pair, require
from foveal.ops.cv.support.borders import (
    EXTENDING_BORDERS,
    Border,
    BorderValue,
    Extended,
    Taps,
    offsets,
    stencil,
    with_border,
)
from foveal.ops.cv.support.pixels import channel_count, resized_like
from foveal.ops.roles import Image

LONGEST_SIDE = 1023
"""The longest side of any window."""

LONGEST_UNROLLED_SIDE = 101
"""The longest side that is unrolled. A longer one would take many seconds to compile."""

DOWN, ACROSS = 0, 1

Combine: TypeAlias = Callable[[Sequence[Expr]], Expr]

_LONGEST_RUN_IN_ONE_STEP = 9


def odd_size(name: str, size: Any) -> tuple[int, int]:
    """The rows and columns of a window that has a centre."""
    rows, columns = pair(name, size)
    require(
        rows % 2 and columns % 2 and max(rows, columns) <= LONGEST_SIDE,
        f"{name} must be odd and at most {LONGEST_SIDE}, not {size!r}",
    )
    return rows, columns


@dataclass(frozen=True)
class Bordered:
    """An image and its border rule, from which one-axis passes lead to others.

    A pass also acts on what a constant border holds.
    """

    image: Image
    border: Border
    value: BorderValue = 0

    def require_room(self, size: Sequence[int]) -> None:
        """Raises if a "valid" window does not fit. It names the whole window, not one pass."""
        rule = one_of("border", self.border, (*EXTENDING_BORDERS, "valid"))
        if rule == "valid":
            require(
                all(n >= least for n, least in zip(self.image.sizes, size, strict=False)),
                f'with border="valid", the image must be at least {size[0]} x {size[1]}, '
                f"but its shape is {self.image.shape}",
            )

    def __getitem__(self, position: Sequence[Extent]) -> Expr:
        if self.border == "valid":
            return self.image[position]
        return Extended(self.image, self.border, self.value)[position]

    def window(self, size: Sequence[int], element: Callable[[Taps], Expr]) -> Stage:
        """The `stencil` of `element` over this image."""
        return stencil(self.image, (size[0], size[1]), self.border, self.value, element)

    def along(self, axis: int, length: int, combine: Combine) -> Bordered:
        """The pass in which each sample becomes `combine` of the `length` samples around it."""
        size = (length, 1) if axis == DOWN else (1, length)
        steps = [(d, 0) if axis == DOWN else (0, d) for d in offsets(length)]
        image = self.window(size, lambda at: combine([at(*step) for step in steps]))
        return self.followed_by(image, lambda fill: combine([fill] * length))

    def sliding(self, axis: int, length: int, combine: Combine) -> Bordered:
        """The result of `along` for a sum, minimum or maximum, whose neighbours share blocks.

        That takes about 2 sqrt(length) operations. `combine` also merges its own results.
        """
        if length <= _LONGEST_RUN_IN_ONE_STEP:
            return self.along(axis, length, combine)
        block = min(range(2, length), key=lambda n: n + length // n + length % n)
        line = self.image
        if self.border != "valid":
            before, after = length // 2, (length - 1) // 2
            widths = (before, 0, after, 0) if axis == DOWN else (0, after, 0, before)
            line = with_border(line, widths, self.border, self.value)
        blocks = Bordered(line, "valid").along(axis, block, combine).image
        covered = length - length % block
        parts = [(blocks, start) for start in range(0, covered, block)]
        parts += [(line, start) for start in range(covered, length)]

        def element(y: Expr, x: Expr, *channel: Expr) -> Expr:
            down, right = axis == DOWN, axis == ACROSS
            return combine([part[y + n * down, x + n * right, *channel] for part, n in parts])

        height, width = (n - (length - 1) * (i == axis) for i, n in enumerate(line.shape[:2]))
        image = resized_like(line, height, width, element)
        return self.followed_by(image, lambda fill: combine([fill] * length))

    def followed_by(self, image: Tensor, of_flat: Callable[[Expr], Expr]) -> Bordered:
        """A pass's `image` with its border, where a flat area became `of_flat(sample)`."""
        if self.border != "constant":
            return Bordered(image, self.border)
        outside = Extended(self.image, self.border, self.value)

        def value(channel: Extent) -> float:
            folded = of_flat(outside.fill(channel))
            assert isinstance(folded, Const)
            return folded.value

        values = [value(channel) for channel in range(channel_count(self.image))]
        return Bordered(image, self.border, values if len(set(values)) > 1 else values[0])
