"""Histograms of oriented gradients, and the scores that linear models give their windows.

Nothing is scattered. A pixel's vote is a vector over the bins, and its weight in a cell is a
product of one factor for its row and one for its column. So the histograms are a separable, strided
filter of the votes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from foveal.core.dtypes import FLOAT32, UINT8, UINT16
from foveal.ir.arithmetic import cast, equal, minimum, multiply_add, op, select
from foveal.ir.expr import Expr, Extent, Operand
from foveal.ir.tensor import Stage, Tensor, const_tensor, reduce, stage
from foveal.ops.arguments import require
from foveal.ops.cv.features.hog_settings import HogAxis, HogSettings
from foveal.ops.cv.support.angles import direction
from foveal.ops.cv.support.borders import Extended
from foveal.ops.cv.support.pixels import channel_count, pick, require_image
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Image

BINS_AT_A_TIME = 8
"""The multiple to which histograms are filled with empty bins, so that vectors are whole."""

FAINT_VOTE = 0.1
"""The amount added to a block's norm for each of its bins, so that noise is not blown up."""

HYSTERESIS_EPSILON = 1e-3


def require_hog_image(x: Image) -> None:
    require_image("x", x, (UINT8, UINT16, FLOAT32), channels=(1, 2, 3, 4))


@operator
def hog(x: Image, settings: HogSettings) -> Image:
    """The normalised histograms of each block on the grid that windows take their blocks from."""
    require_hog_image(x)
    require(
        settings.fits(*x.sizes[:2]),
        f"x must hold a window of {settings.down.window} x {settings.across.window}, "
        f"but its shape is {x.shape}",
    )
    votes = _Votes(x, settings)
    rows_of_cells = [
        _summed_across(_summed_down(votes, weights, settings.down), settings)
        for weights in settings.down.cell_weights(settings.sigma).tolist()
    ]
    return _normalised(_interleaved(rows_of_cells, settings), settings)


@operator
def hog_descriptors(blocks: Image, settings: HogSettings) -> Image:
    """Each window's blocks end to end, column by column."""
    down, across, length = settings.down, settings.across, settings.block_length

    def element(y: Expr, x: Expr, place: Expr) -> Expr:
        column, row = place // length // down.blocks, place // length % down.blocks
        return blocks[_on_grid(down, y, row), _on_grid(across, x, column), place % length]

    return stage((*_window_counts(blocks, settings), settings.length), element)


@operator
def hog_window_scores(
    blocks: Image, weights: Tensor, biases: Tensor, settings: HogSettings
) -> Image:
    """Each window's score under one linear model, or under each of several.

    `weights` is rows x columns of blocks x block length, after an axis of models if several.
    """

    def score(y: Expr, x: Expr, *model: Expr) -> Expr:
        def product(row: Expr, column: Expr, place: Expr) -> Expr:
            at = _on_grid(settings.down, y, row), _on_grid(settings.across, x, column)
            return blocks[*at, place] * weights[*model, row, column, place]

        return reduce("add", weights.shape[-3:], product) + biases[model]

    return stage((*_window_counts(blocks, settings), *biases.shape), score)


def _on_grid(axis: HogAxis, window: Expr, block: Expr) -> Expr:
    """The index on the grid of blocks of a window's block, along one axis."""
    return window * (axis.window_stride // axis.spacing) + block * (axis.stride // axis.spacing)


def _window_counts(blocks: Image, settings: HogSettings) -> list[Extent]:
    return [
        ((count - 1) * axis.spacing + axis.block - axis.window) // axis.window_stride + 1
        for axis, count in zip((settings.down, settings.across), blocks.shape, strict=False)
    ]


def _block_count(axis: HogAxis, pixels: Extent) -> Extent:
    return (pixels - axis.block) // axis.spacing + 1


def _gradient(image: Image, settings: HogSettings) -> Callable[[Expr, Expr], Sequence[Expr]]:
    """A function from a pixel of the padded image to gx, gy and their squared length.

    They are those of the steepest channel.
    """

    def brightness(sample: Expr) -> Expr:
        return op("sqrt", cast(sample, FLOAT32)) if settings.gamma else cast(sample, FLOAT32)

    source = Extended(pointwise(brightness, image), "reflect101")
    channels = [(c,) for c in range(channel_count(image))] if image.rank == 3 else [()]

    def in_channel(y: Expr, x: Expr, *channel: int) -> Sequence[Expr]:
        gx = source[y, x + 1, *channel] - source[y, x - 1, *channel]
        gy = source[y + 1, x, *channel] - source[y - 1, x, *channel]
        return gx, gy, gx * gx + gy * gy

    def steepest(y: Expr, x: Expr) -> Sequence[Expr]:
        y, x = y - settings.down.padding, x - settings.across.padding
        best, *others = (in_channel(y, x, *channel) for channel in channels)
        for other in others:
            best = [select(other[2] > best[2], *both) for both in zip(other, best, strict=True)]
        return best

    return steepest


class _Votes:
    """Each pixel's vote for each bin, indexed as rows x columns x bins.

    A pixel splits its gradient's length between the two nearest bins.
    """

    def __init__(self, image: Image, settings: HogSettings) -> None:
        self._settings, self._gradient = settings, _gradient(image, settings)
        height = image.shape[0] + 2 * settings.down.padding
        width = image.shape[1] + 2 * settings.across.padding
        self.shape = height, width, _padded_bins(settings)
        self._lower_bin, self._lower_vote, self._upper_vote = (
            stage((height, width), partial(self._vote_field, part)) for part in range(3)
        )
        numbers = np.arange(self.shape[2], dtype=np.float32)
        self._bin, self._bin_below = (
            const_tensor(numbers),
            const_tensor((numbers - 1) % settings.bins),
        )

    def _vote_field(self, part: int, y: Expr, x: Expr) -> Expr:
        """Field `part` of a pixel's vote: its lower bin, and what that and the next get."""
        gx, gy, squared = self._gradient(y, x)
        bins, signed, length = self._settings.bins, self._settings.signed, op("sqrt", squared)
        position = direction(gx, gy, bins / 2 if signed else bins, signed=signed) - 0.5
        lower = op("floor", position)
        upper_vote = length * (position - lower)
        # The last bin is below the first. It also takes NaN, which then shows in the result.
        return (select(lower >= 0, lower, bins - 1), length - upper_vote, upper_vote)[part]

    def __getitem__(self, position: tuple[Expr, Expr, Expr]) -> Expr:
        *pixel, number = position
        lower = self._lower_bin[pixel]
        from_below = select(equal(lower, self._bin_below[number]), self._upper_vote[pixel], 0)
        return select(equal(lower, self._bin[number]), self._lower_vote[pixel], from_below)


def _padded_bins(settings: HogSettings) -> int:
    return math.ceil(settings.bins / BINS_AT_A_TIME) * BINS_AT_A_TIME


def _sum_of_products(pairs: Iterable[tuple[Expr, Operand]]) -> Expr:
    (value, weight), *others = pairs
    total = value * weight
    for value, weight in others:
        total = multiply_add(value, weight, total)
    return total


def _summed_down(votes: _Votes, weights: Sequence[float], down: HogAxis) -> Stage:
    """The histogram of every column of pixels, for one row of cells in each row of blocks."""
    taps = [(row, weight) for row, weight in enumerate(weights) if weight] or [(0, 0.0)]

    def element(y: Expr, x: Expr, number: Expr) -> Expr:
        top = y * down.spacing
        return _sum_of_products((votes[top + row, x, number], weight) for row, weight in taps)

    return stage((_block_count(down, votes.shape[0]), *votes.shape[1:]), element)


def _summed_across(columns: Stage, settings: HogSettings) -> Stage:
    """The histograms, end to end, of one row of cells in each block."""
    across, bins = settings.across, _padded_bins(settings)
    weights = const_tensor(across.cell_weights(settings.sigma).T.repeat(bins, axis=1))

    def element(y: Expr, x: Expr, place: Expr) -> Expr:
        return _sum_of_products(
            (columns[y, x * across.spacing + column, place % bins], weights[column, place])
            for column in range(across.block)
        )

    height, width, _ = columns.shape
    return stage((height, _block_count(across, width), across.cells * bins), element)


def _interleaved(rows_of_cells: Sequence[Stage], settings: HogSettings) -> Stage:
    """Each block's histograms without the empty bins, in OpenCV's order: column by column."""
    columns, rows, numbers = np.indices((settings.across.cells, settings.down.cells, settings.bins))
    row_of = const_tensor(rows.ravel().astype(np.int32))
    place_in_row = const_tensor(
        (columns * _padded_bins(settings) + numbers).ravel().astype(np.int32)
    )

    def element(y: Expr, x: Expr, place: Expr) -> Expr:
        at = y, x, cast(place_in_row[place], place.dtype)
        return pick(row_of[place], [cells[at] for cells in rows_of_cells])

    return stage((*rows_of_cells[0].shape[:2], settings.block_length), element)


def _normalised(blocks: Stage, settings: HogSettings) -> Stage:
    epsilon = FAINT_VOTE * settings.block_length
    if settings.norm == "l1":
        return _divided(blocks, _sum, epsilon)
    shrunk = _divided(blocks, _euclidean_length, epsilon)
    if settings.norm == "l2":
        return shrunk
    clipped = pointwise(lambda value: minimum(value, settings.clip), shrunk)
    return _divided(clipped, _euclidean_length, HYSTERESIS_EPSILON)


def _divided(blocks: Stage, norm: Callable[[Stage, Expr, Expr], Expr], epsilon: float) -> Stage:
    factors = stage(blocks.shape[:2], lambda y, x: 1 / (norm(blocks, y, x) + epsilon))
    return stage(blocks.shape, lambda y, x, place: blocks[y, x, place] * factors[y, x])


def _sum(blocks: Stage, y: Expr, x: Expr) -> Expr:
    return reduce("add", blocks.shape[2:], lambda place: blocks[y, x, place])


def _euclidean_length(blocks: Stage, y: Expr, x: Expr) -> Expr:
    def square(place: Expr) -> Expr:
        return blocks[y, x, place] * blocks[y, x, place]

    return op("sqrt", reduce("add", blocks.shape[2:], square))
