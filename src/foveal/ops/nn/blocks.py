"""Rearrangements by blocks, windows and panels. They compute nothing, so they fuse into readers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from foveal.ir.expr import Expr, Extent
from foveal.ir.index import ravel, unravel
from foveal.ir.tensor import Tensor, stage
from foveal.ops import codes
from foveal.ops.arguments import Pair, flag, require, require_rank
from foveal.ops.definition import operator
from foveal.ops.indexing import padded
from foveal.ops.nn.movement import reshape, transpose
from foveal.ops.nn.windows import (
    Padding,
    padding_widths,
    per_axis,
    positive,
    sizes_per_axis,
    spatial_extents,
    window_over,
)


def _rearranged(x: Tensor, shape: Sequence[int], source: Callable[..., Sequence[Extent]]) -> Tensor:
    """The tensor of `shape` whose element at each position is `x[source(*position)]`."""
    if x.quantization:
        codes.uniform("x", x)
    is_empty = 0 in shape
    return stage(shape, lambda *at: x[[0] * x.rank if is_empty else source(*at)], x.quantization)


def _zero_padded(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    return padded(x, widths, codes.zero_code("x", x))


def _in_blocks(extents: Sequence[int], block: Sequence[int]) -> list[int]:
    along = list(zip(extents, block, strict=True))
    require(all(n % k == 0 for n, k in along), f"blocks of {block} do not tile {tuple(extents)}")
    return [n // k for n, k in along]


def _split(position: Sequence[Expr], block: Sequence[int]) -> tuple[list[Expr], Expr]:
    """The block that a position lies in, and its row-major index within that block."""
    along = list(zip(position, block, strict=False))
    return [index // k for index, k in along], ravel([index % k for index, k in along], block)


def _merged(which: Sequence[Expr], within: Expr, block: Sequence[int]) -> list[Expr]:
    """The inverse of `_split`."""
    return [i * k + j for k, j, i in zip(block, unravel(within, block), which, strict=False)]


@operator
def depth_to_space(x: Tensor, block: Pair, *, channel_major: bool = False) -> Tensor:
    """`x` with each pixel's channels spread over a block; with `channel_major`, a pixel shuffle."""
    extents, channel_major = spatial_extents(x), flag("channel_major", channel_major)
    sizes = per_axis("block", block, len(extents))
    area = math.prod(sizes)
    channels, left_over = divmod(x.known_extent(-1), area)
    require(not left_over, f"{x.shape[-1]} channels do not fill blocks of {sizes}")

    def source(n: Expr, *position: Expr) -> list[Expr]:
        (which, within), c = _split(position, sizes), position[-1]
        return [n, *which, c * area + within if channel_major else within * channels + c]

    enlarged = [n * k for n, k in zip(extents, sizes, strict=True)]
    return _rearranged(x, (x.sizes[0], *enlarged, channels), source)


@operator
def space_to_depth(x: Tensor, block: Pair, *, channel_major: bool = False) -> Tensor:
    """`x` with each block's pixels gathered into channels: the inverse of `depth_to_space`."""
    extents, channel_major = spatial_extents(x), flag("channel_major", channel_major)
    sizes = per_axis("block", block, len(extents))
    area, channels = math.prod(sizes), x.known_extent(-1)

    def source(n: Expr, *position: Expr) -> list[Expr]:
        o = position[-1]
        within, c = (o % area, o // area) if channel_major else (o // channels, o % channels)
        return [n, *_merged(position, within, sizes), c]

    shape = (x.sizes[0], *_in_blocks(extents, sizes), channels * area)
    return _rearranged(x, shape, source)


@operator
def space_to_batch(x: Tensor, block: Pair, *, padding: Padding = 0) -> Tensor:
    """`x`, padded with zeros, with a batch for each position within a block."""
    count, batch = len(spatial_extents(x)), x.sizes[0]
    sizes = per_axis("block", block, count)
    require(not isinstance(padding, str), "padding must be given in numbers")
    whole = _zero_padded(x, [(0, 0), *padding_widths(padding, [0] * count), (0, 0)])

    def source(n: Expr, *position: Expr) -> list[Expr]:
        return [n % batch, *_merged(position, n // batch, sizes), position[-1]]

    reduced = _in_blocks(spatial_extents(whole), sizes)
    return _rearranged(whole, (batch * math.prod(sizes), *reduced, x.known_extent(-1)), source)


@operator
def batch_to_space(x: Tensor, block: Pair, *, padding: Padding = 0) -> Tensor:
    """`x` with its batches interleaved and `padding` removed: the inverse of `space_to_batch`."""
    extents = spatial_extents(x)
    sizes = per_axis("block", block, len(extents))
    require(not isinstance(padding, str), "padding must be given in numbers")
    ends = padding_widths(padding, [0] * len(extents))
    batch, left_over = x.sizes[0] // math.prod(sizes), x.sizes[0] % math.prod(sizes)
    require(not left_over, f"a batch of {x.shape[0]} does not fill blocks of {sizes}")
    cropped = [n * k - sum(cut) for n, k, cut in zip(extents, sizes, ends, strict=True)]
    require(all(n >= 0 for n in cropped), f"padding {padding} is more than there is")

    def source(n: Expr, *position: Expr) -> list[Expr]:
        uncropped = [i + before for i, (before, _) in zip(position[:-1], ends, strict=True)]
        which, within = _split(uncropped, sizes)
        return [within * batch + n, *which, position[-1]]

    return _rearranged(x, (batch, *cropped, x.known_extent(-1)), source)


@operator
def im2col(
    x: Tensor, size: Pair, *, stride: Pair = 1, padding: Padding = "valid", dilation: Pair = 1
) -> Tensor:
    """The windows of `x` as batch x windows x elements, in the order of a filter of `conv2d`."""
    window = window_over(x, size, stride, dilation, padding)
    window_shape = (*window.size, x.known_extent(-1))

    def source(n: Expr, row: Expr, column: Expr) -> list[Expr]:
        step = unravel(column, window_shape)
        return window.tap((n, *unravel(row, window.counts)), step, step[-1])

    shape = (x.sizes[0], math.prod(window.counts), math.prod(window_shape))
    return _rearranged(window.pad(x, codes.zero_code("x", x)), shape, source)


@operator
def col2im(x: Tensor, size: Pair) -> Tensor:
    """The image of `size` whose pixels are the rows of `x`. Nothing is summed."""
    require_rank("x", x, "batch x positions x channels")
    (batch, positions, channels), (height, width) = x.sizes, sizes_per_axis("size", size, 2)
    require(positions == height * width, f"{positions} rows do not make {height} x {width} pixels")
    return reshape(x, (batch, height, width, channels))


@operator
def pack_columns(x: Tensor, n: int) -> Tensor:
    """A matrix as panels x rows x `n`: `n` columns in each panel, the last filled with zeros."""
    require_rank("x", x, "rows x columns")
    (rows, columns), n = x.sizes, positive("n", n)
    whole = _zero_padded(x, [(0, 0), (0, -columns % n)])
    shape = (-(-columns // n), rows, n)
    return _rearranged(whole, shape, lambda panel, row, lane: (row, panel * n + lane))


@operator
def pack_rows(x: Tensor, n: int) -> Tensor:
    """A matrix as panels x columns x `n`: `n` rows in each panel, the last filled with zeros."""
    require_rank("x", x, "rows x columns")
    return pack_columns(transpose(x), n)
