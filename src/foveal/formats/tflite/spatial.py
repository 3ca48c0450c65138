"""Resizing, normalisation, and moving elements between space, channels and the batch."""

from __future__ import annotations

from typing import Literal

import numpy as np

from foveal.core.dtypes import Array
from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.reader import Tensor
from foveal.formats.tflite.results import coded_as, real, steps_of
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import blocks, norms, resizing

converts = Converters()


def _positions(x: Value, size: Value, align_corners: bool, half_pixel_centers: bool) -> list[Array]:
    """In float32 and in LiteRT's order, on which its choice of the nearest pixel depends."""
    counts = idioms.integer_list("size", size)
    require(x.rank == 4 and len(counts) == 2, f"{x.shape} cannot be resized to {counts}")
    require(min(counts) > 0, f"size {counts} must be positive")
    positions = []
    for extent, count in zip(x.shape[1:3], counts, strict=True):
        ends = int(align_corners and count > 1)
        centres = resizing.result_indices(count).astype(np.float32) + 0.5 * half_pixel_centers
        positions.append(centres * (np.float32(extent - ends) / np.float32(count - ends)))
    return positions


@converts("RESIZE_BILINEAR")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    require(not (align_corners and half_pixel_centers), "corners and centres cannot both align")
    positions = _positions(x, size, align_corners, half_pixel_centers)
    rows, columns = (at - 0.5 * half_pixel_centers for at in positions)
    return apply(resizing.resample, x, (None, rows, columns, None))


@converts("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    return apply(
        resizing.resample,
        x,
        (None, *_positions(x, size, align_corners, half_pixel_centers), None),
        interpolation="nearest",
        rounding="round_prefer_ceil" if align_corners else "floor",
    )


def _with_batch(operator: AnyOperator) -> Build:
    def convert(x: Value, block_shape: Value, widths: Value) -> Value:
        block = idioms.integer_list("block_shape", block_shape)
        ends = idioms.integer_list("the padding", widths)
        require(
            len(ends) == 2 * len(block) == 2 * (x.rank - 2),
            f"blocks of {block} and padding of {ends} do not fit {x.shape}",
        )
        return apply(operator, x, block, padding=list(zip(ends[::2], ends[1::2], strict=True)))

    return convert


converts.add(
    {
        "BATCH_TO_SPACE_ND": _with_batch(blocks.batch_to_space),
        "DEPTH_TO_SPACE": lambda x, *, block_size: apply(blocks.depth_to_space, x, block_size),
        "SPACE_TO_BATCH_ND": _with_batch(blocks.space_to_batch),
        "SPACE_TO_DEPTH": lambda x, *, block_size: apply(blocks.space_to_depth, x, block_size),
    }
)


@converts("L2_NORMALIZATION")
def l2_normalization(
    x: Value, *, out: Tensor, fused_activation_function: Literal["NONE"] = "NONE"
) -> Value:
    return apply(norms.l2_normalize, x, **steps_of(out))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    x: Value, *, out: Tensor, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    """`alpha` multiplies the sum of squares, not their mean."""
    size = 2 * radius + 1
    settings = {"alpha": alpha * size, "beta": beta, "bias": bias}
    return coded_as(out, apply(norms.local_response_norm, real(x), size, **settings))
