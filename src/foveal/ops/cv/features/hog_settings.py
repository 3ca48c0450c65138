"""What defines a HOG descriptor: its geometry, its bins and its normalisation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self, TypedDict, Unpack

import numpy as np

from foveal.core.dtypes import Array
from foveal.ops.arguments import Pair, flag, integer, number, one_of, pair, require

LARGEST_BLOCK = 64
"""The longest side of a block, in pixels. A block's taps are unrolled in its kernel."""

MOST_BINS = 360
WIDEST_PADDING = 4096


class HogOptions(TypedDict, total=False):
    """The keywords that `hog`, `hog_scores` and `hog_detect` share."""

    cell: Pair
    block: Pair
    stride: Pair
    window_stride: Pair | None
    padding: Pair
    bins: int
    signed: bool
    gamma: bool
    sigma: float | None
    norm: str
    clip: float


@dataclass(frozen=True)
class HogAxis:
    """The sizes and strides of cells, blocks and windows along one axis, in pixels."""

    cell: int
    block: int
    stride: int
    window: int
    window_stride: int
    padding: int

    def __post_init__(self) -> None:
        require(
            self.block <= LARGEST_BLOCK, f"block must be at most {LARGEST_BLOCK}, not {self.block}"
        )
        require(
            self.padding <= WIDEST_PADDING,
            f"padding must be at most {WIDEST_PADDING}, not {self.padding}",
        )
        require(
            self.block % self.cell == 0,
            f"block must be a multiple of cell, {self.cell}, not {self.block}",
        )
        require(
            self.window >= self.block and (self.window - self.block) % self.stride == 0,
            f"window must be block, {self.block}, plus a multiple of stride, {self.stride}, "
            f"not {self.window}",
        )

    @property
    def cells(self) -> int:
        """The number of cells along a block."""
        return self.block // self.cell

    @property
    def blocks(self) -> int:
        """The number of blocks along a window."""
        return (self.window - self.block) // self.stride + 1

    @property
    def spacing(self) -> int:
        """The pitch of the coarsest grid that has every block of every window on it."""
        return math.gcd(self.stride, self.window_stride)

    @property
    def is_whole_grid(self) -> bool:
        """Whether the windows are simply the blocks of the grid of `spacing`."""
        return self.blocks == 1 and self.window_stride == self.spacing

    def cell_weights(self, sigma: float) -> Array:
        """The part of each pixel's vote that each cell of its block gets, as cells x pixels."""
        pixels, cells = np.arange(self.block), np.arange(self.cells)[:, None]
        nearness = np.maximum(1 - np.abs((pixels + 0.5) / self.cell - (cells + 0.5)), 0)
        # OpenCV's Gaussian is centred half a pixel past the middle, and its weights expect that.
        with np.errstate(over="ignore"):
            gaussian = np.exp(-0.5 * ((pixels - self.block / 2) / sigma) ** 2)
        weights: Array = (nearness * gaussian).astype(np.float32)
        return weights


@dataclass(frozen=True)
class HogSettings:
    """The checked options of a HOG descriptor, which are an attribute of its operators."""

    down: HogAxis
    across: HogAxis
    bins: int
    signed: bool
    gamma: bool
    sigma: float
    norm: str
    clip: float

    @classmethod
    def of(cls, window: Pair | None, **given: Unpack[HogOptions]) -> Self:
        """The settings for these options, by default those of OpenCV's people detector.

        No `window` means one block.
        """
        for name in given:
            one_of("an option", name, HogOptions.__annotations__)
        block = pair("block", given.get("block", 16))
        stride = pair("stride", given.get("stride", 8))
        window_stride, sigma = given.get("window_stride"), given.get("sigma")
        down, across = map(
            HogAxis,
            pair("cell", given.get("cell", 8)),
            block,
            stride,
            block if window is None else pair("window", window),
            stride if window_stride is None else pair("window_stride", window_stride),
            pair("padding", given.get("padding", 0), least=0),
        )
        bins = integer("bins", given.get("bins", 9), least=2)
        require(bins <= MOST_BINS, f"bins must be at most {MOST_BINS}, not {bins}")
        return cls(
            down,
            across,
            bins,
            signed=flag("signed", given.get("signed", False)),
            gamma=flag("gamma", given.get("gamma", True)),
            sigma=sum(block) / 8 if sigma is None else _positive("sigma", sigma),
            norm=one_of("norm", given.get("norm", "l2hys"), ("l1", "l2", "l2hys")),
            clip=_positive("clip", given.get("clip", 0.2)),
        )

    @property
    def block_length(self) -> int:
        """The number of values in a block's descriptor."""
        return self.across.cells * self.down.cells * self.bins

    @property
    def length(self) -> int:
        """The number of values in a window's descriptor."""
        return self.across.blocks * self.down.blocks * self.block_length

    def fits(self, height: int, width: int) -> bool:
        """Whether an image of this size, once padded, holds a window."""
        sides = (self.down, height), (self.across, width)
        return all(extent + 2 * axis.padding >= axis.window for axis, extent in sides)


def _positive(name: str, value: float) -> float:
    require(number(name, value) > 0, f"{name} must be above zero, not {value}")
    return float(value)
