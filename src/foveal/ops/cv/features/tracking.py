"""Pyramidal Lucas-Kanade tracking, with OpenCV's borders, tests and stopping rules.

Only the pyramids and their padded copies are computed whole. Gradients are taken around each point.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from foveal.core.dtypes import BOOL, FLOAT32, INT32, UINT8
from foveal.ir.arithmetic import cast, clamp, const, equal, multiply_add, op, select
from foveal.ir.expr import Axis, Expr
from foveal.ir.index import as_index
from foveal.ir.tensor import Tensor, reduce_over, stage, while_loop
from foveal.ops.arguments import Pair, pair, require, require_plain, size
from foveal.ops.cv.filters.pyramids import pyramid_down
from foveal.ops.cv.support.borders import with_border
from foveal.ops.cv.support.interpolation import index_and_fraction
from foveal.ops.cv.support.pixels import require_image, require_same_shape, widen
from foveal.ops.definition import operator
from foveal.ops.roles import Extent, Image, Rows, Scalar

LARGEST_WINDOW = 255
MOST_LEVELS = 12
MOST_ITERATIONS = 100

_COLUMNS_PER_VECTOR = 8
_SCHARR_GAIN = 32

_OPENCV_UNIT = 1024
"""The unit of the sums of squared gradients to which OpenCV's thresholds apply."""

_SMALLEST_DETERMINANT = float(np.finfo(np.float32).eps) * _OPENCV_UNIT**2

_UNDOING_STEP = 0.01
"""The distance in pixels within which two steps cancel, and so straddle the answer."""

_Point: TypeAlias = Sequence[Expr]
"""A point's x and y."""

_Read: TypeAlias = Callable[[Expr, Expr], Expr]
"""A function from a row and a column to a value."""


@dataclass(frozen=True)
class _TrackerSettings:
    """The window's size, and the rules that stop a search or reject a point."""

    rows: int
    columns: int
    iterations: Extent
    epsilon: Expr
    min_eigenvalue: Expr

    @property
    def padded_window(self) -> tuple[int, int]:
        """The window, widened to whole vectors by columns that have no gradient."""
        return self.rows, self.columns + -self.columns % _COLUMNS_PER_VECTOR


@operator
def track_points(
    previous: Image,
    current: Image,
    points: Rows,
    *,
    guesses: Rows | None = None,
    window: Pair = 21,
    levels: int = 4,
    iterations: Extent = 30,
    epsilon: Scalar = 0.01,  # type: ignore[assignment]
    min_eigenvalue: Scalar = 1e-4,  # type: ignore[assignment]
) -> tuple[Tensor, Tensor]:
    """The places in `current` of the (x, y) `points` of `previous`, and whether each was found."""
    _check(previous, current, points, guesses, levels, iterations)
    sides = pair("window", window, least=3)
    require(max(sides) <= LARGEST_WINDOW, f"window must be at most {LARGEST_WINDOW}, not {window}")
    settings = _TrackerSettings(*sides, iterations, epsilon[()], min_eigenvalue[()])

    pyramid = [(_plane(previous), _plane(current))]
    while len(pyramid) < levels:
        pyramid.append((pyramid_down(pyramid[-1][0]), pyramid_down(pyramid[-1][1])))
    count, points = points.shape[0], _plane(points, axis=1)
    tracks = points if guesses is None else _plane(guesses, axis=1)
    for number, frames in reversed(list(enumerate(pyramid))):
        tracks = _Level(*frames, number, settings).refine(points, tracks)
    return stage((count, 2), lambda n, k: tracks[n, k]), stage((count,), lambda n: tracks[n, 2] > 0)


def _check(
    previous: Image,
    current: Image,
    points: Rows,
    guesses: Rows | None,
    levels: int,
    iterations: Extent,
) -> None:
    require_image("previous", previous, [UINT8], channels=[1])
    require_image("current", current, [UINT8], channels=[1])
    require_same_shape(previous=previous, current=current)
    lists = {"points": points} if guesses is None else {"points": points, "guesses": guesses}
    for name, listed in lists.items():
        require_plain(name, listed)
        require(
            listed.shape[1:] in ((2,), (1, 2)) and listed.dtype is FLOAT32,
            f"{name} must be N x 2 real numbers, or have the fields x and y, not {listed}",
        )
    require_same_shape(**lists)
    limits = [("levels", levels, MOST_LEVELS), ("iterations", iterations, MOST_ITERATIONS)]
    for name, given, most in limits:
        require(size(name, given, 1) <= most, f"{name} must be at most {most}, not {given}")


def _plane(tensor: Tensor, axis: int = 2) -> Tensor:
    """The tensor without `axis`, of length one, if it has three."""
    if tensor.rank == 2:
        return tensor
    shape = tensor.shape[:axis] + tensor.shape[axis + 1 :]
    return stage(shape, lambda *at: tensor[*at[:axis], 0, *at[axis:]])


def _pick(k: Expr, first: Expr, second: Expr, third: Expr) -> Expr:
    return select(k < 1, first, select(k < 2, second, third))


@dataclass(frozen=True)
class _PlacedWindow:
    """A window laid on an image, with its top left corner between pixels."""

    top: Expr
    left: Expr
    down: Expr
    across: Expr
    touches_image: Expr
    """Whether it overlaps the image. If not, its corner was moved there, so reads are safe."""

    def interpolate(self, read: _Read, row: Expr, column: Expr) -> Expr:
        """The bilinear blend of what `read` gives around a row and column of the window."""
        total: Expr = const(0, FLOAT32)
        for y, row_weight in enumerate((1 - self.down, self.down)):
            for x, column_weight in enumerate((1 - self.across, self.across)):
                sample = cast(read(self.top + row + y, self.left + column + x), FLOAT32)
                total = multiply_add(sample, row_weight * column_weight, total)
        return total


class _Level:
    """Both frames at one level of their pyramids."""

    def __init__(
        self, previous: Image, current: Image, number: int, settings: _TrackerSettings
    ) -> None:
        self._settings, self._scale = settings, 2.0**number
        self._height, self._width = map(as_index, previous.shape)
        # A level that the window would cover is skipped at run time, so no size changes a kernel.
        is_roomy = (self._height > settings.rows) & (self._width > settings.columns)
        self._is_used = is_roomy if number else const(True, BOOL)

        # With the border written out, a window's rows are plain runs of memory.
        # Both frames' rows alternate in one stage, so that one kernel fills them.
        rows, columns = settings.padded_window
        self._margins = rows + 1, columns + 1
        widths = (rows + 1, columns + 1) * 2
        before, after = (with_border(each, widths, "reflect101", 0) for each in (previous, current))
        self._alternating_rows = stage(
            (2 * before.shape[0], before.shape[1]),
            lambda y, x: select(equal(y % 2, 0), before[y // 2, x], after[y // 2, x]),
        )

    def _sample(self, frame: int, y: Expr, x: Expr) -> Expr:
        return self._alternating_rows[2 * (y + self._margins[0]) + frame, x + self._margins[1]]

    def _previous(self, y: Expr, x: Expr) -> Expr:
        return self._sample(0, y, x)

    def _current(self, y: Expr, x: Expr) -> Expr:
        return self._sample(1, y, x)

    def _gradient(self, down: int, right: int) -> _Read:
        """A reader of the previous frame's Scharr gradient along one axis, zero outside it."""

        def read(y: Expr, x: Expr) -> Expr:
            def slope(aside: int) -> Expr:
                v, u = y + aside * right, x + aside * down
                ahead, behind = (self._previous(v + s * down, u + s * right) for s in (1, -1))
                return widen(ahead) - widen(behind)

            is_inside = (y >= 0) & (y < self._height) & (x >= 0) & (x < self._width)
            return select(is_inside, (slope(-1) + slope(1)) * 3 + slope(0) * 10, 0)

        return read

    def _place(self, centre: _Point) -> _PlacedWindow:
        rows, columns = self._settings.rows, self._settings.columns
        x, across = index_and_fraction(centre[0] - (columns - 1) / 2)
        y, down = index_and_fraction(centre[1] - (rows - 1) / 2)
        top, left = clamp(y, -rows, self._height - 1), clamp(x, -columns, self._width - 1)
        return _PlacedWindow(top, left, down, across, equal(top, y) & equal(left, x))

    def _on_level(self, points: Tensor, n: Expr) -> _Point:
        return [points[n, k] * (1 / self._scale) for k in range(2)]

    def _windows(self, points: Tensor, read: _Read, gain: int = 1) -> Tensor:
        """The values of `read` in each point's window over `gain`, as points x rows x columns."""

        def element(n: Expr, row: Expr, column: Expr) -> Expr:
            value = self._place(self._on_level(points, n)).interpolate(read, row, column)
            return select(column < self._settings.columns, value * (1 / gain), 0)

        return stage((points.shape[0], *self._settings.padded_window), element)

    def _sums(self, terms: Callable[[Expr, Expr], Sequence[Expr]]) -> list[Expr]:
        """The sum of each of `terms(row, column)`, all in one loop over the window."""
        axes = [Axis(extent, "k") for extent in self._settings.padded_window]
        return [reduce_over("add", axes, term) for term in terms(*axes)]

    def refine(self, points: Tensor, guesses: Tensor) -> Tensor:
        """A row for each point: a better x and y, in pixels of the frame, and 1 if it was found."""
        reference = self._windows(points, self._previous)
        gx, gy = (self._windows(points, self._gradient(*d), _SCHARR_GAIN) for d in ((0, 1), (1, 0)))

        def moment(n: Expr, k: Expr) -> Expr:
            factors = ((gx, gx), (gx, gy), (gy, gy))
            return _pick(k, *self._sums(lambda *at: [a[n, *at] * b[n, *at] for a, b in factors]))

        moments = stage((points.shape[0], 3), moment)

        def track(n: Expr, k: Expr) -> Expr:
            xx, xy, yy = (moments[n, each] for each in range(3))

            def step(window: _PlacedWindow) -> _Point:
                def mismatch(*at: Expr) -> list[Expr]:
                    error = reference[n, *at] - window.interpolate(self._current, *at)
                    return [error * gx[n, *at], error * gy[n, *at]]

                along_x, along_y = self._sums(mismatch)
                scale = 1 / (xx * yy - xy * xy)
                return (yy * along_x - xy * along_y) * scale, (xx * along_y - xy * along_x) * scale

            is_visible = self._place(self._on_level(points, n)).touches_image
            is_trackable = self._is_used & is_visible & self._is_textured(xx, xy, yy)
            x, y = self._search(self._on_level(guesses, n), is_trackable, step)
            is_found = is_trackable & self._place((x, y)).touches_image
            return _pick(k, x * self._scale, y * self._scale, cast(is_found, FLOAT32))

        return stage((points.shape[0], 3), track)

    def _is_textured(self, xx: Expr, xy: Expr, yy: Expr) -> Expr:
        """Whether the gradients fix both coordinates, which a flat patch or an edge does not."""
        settings = self._settings
        weaker = (xx + yy - op("sqrt", (xx - yy) * (xx - yy) + 4 * xy * xy)) * 0.5
        least = settings.min_eigenvalue * (_OPENCV_UNIT * settings.rows * settings.columns)
        return (weaker >= least) & (xx * yy - xy * xy >= _SMALLEST_DETERMINANT)

    def _search(
        self, start: _Point, is_trackable: Expr, step: Callable[[_PlacedWindow], _Point]
    ) -> _Point:
        """The point after Newton's steps from `start`.

        They end when it settles, swings to and fro, leaves the image or runs out of iterations.
        """
        settings = self._settings

        def iterate(
            _: Expr, done: Expr, x: Expr, y: Expr, last_x: Expr, last_y: Expr
        ) -> list[Expr]:
            dx, dy = step(self._place((x, y)))
            settles = dx * dx + dy * dy <= settings.epsilon * settings.epsilon
            undoes = (abs(dx + last_x) < _UNDOING_STEP) & (abs(dy + last_y) < _UNDOING_STEP)
            swings = undoes & (done > 0) & ~settles
            damping = select(swings, const(0.5, FLOAT32), 1)
            x, y = x + dx * damping, y + dy * damping
            has_iterations = done + 1 < cast(settings.iterations, INT32)
            goes_on = has_iterations & ~settles & ~swings & self._place((x, y)).touches_image
            return [goes_on, done + 1, x, y, dx, dy]

        zero = const(0, FLOAT32)
        begins = is_trackable & self._place(start).touches_image
        return while_loop([begins, const(0, INT32), *start, zero, zero], iterate)[2:4]
