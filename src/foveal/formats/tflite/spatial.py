"""Resizing, normalisation, and moving elements between space, channels and the batch."""

from __future__ import annotations

from typing import Literal

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.common import coded_as, quantization_of, real
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ir.shapes import smaller
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import blocks, norms, resizing
from foveal.ops.nn.coordinates import Sampling, ratio

converts = Converters()


def _samplings(
    x: Value, size: Value, align_corners: bool, origin: int, anchor: int
) -> list[Sampling | None]:
    """Where a resize samples each axis.

    The arithmetic is in float32 and in LiteRT's order, on which its choice of the nearest pixel
    depends.
    """
    counts = idioms.size_list("size", size)
    require(x.rank == 4 and len(counts) == 2, f"{x.shape} cannot be resized to {counts}")
    require(all(count > 0 for count in counts), f"size {counts} must be positive")
    samplings = []
    for extent, count in zip(x.shape[1:3], counts, strict=True):
        ends = smaller(count - 1, 1) if align_corners else 0
        step = ratio(extent - ends, count - ends)
        samplings.append(Sampling(count, step, origin, anchor, in_float32=True))
    return [None, *samplings, None]


@converts("RESIZE_BILINEAR")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    require(not (align_corners and half_pixel_centers), "corners and centres cannot both align")
    shift = -1 if half_pixel_centers else 0
    return apply(resizing.resample, x, _samplings(x, size, align_corners, shift, shift))


@converts("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    return apply(
        resizing.resample,
        x,
        _samplings(x, size, align_corners, -1 if half_pixel_centers else 0, 0),
        interpolation="nearest",
        rounding="round_prefer_ceil" if align_corners else "floor",
    )


def _with_batch(operator: AnyOperator) -> Build:
    """The converter of an operator that moves blocks between space and the batch."""

    def convert(x: Value, block_shape: Value, widths: Value) -> Value:
        block = idioms.integer_list("block_shape", block_shape)
        ends = idioms.size_list("the padding", widths)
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
    x: Value, *, out: TfliteTensor, fused_activation_function: Literal["NONE"] = "NONE"
) -> Value:
    return apply(norms.l2_normalize, x, **quantization_of(out))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    x: Value, *, out: TfliteTensor, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    """The LRN, whose `alpha` here multiplies the sum of squares and not their mean."""
    size = 2 * radius + 1
    settings = {"alpha": alpha * size, "beta": beta, "bias": bias}
    return coded_as(out, apply(norms.local_response_norm, real(x), size, **settings))
