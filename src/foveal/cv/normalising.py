"""From an image to the tensor that a network takes."""

from __future__ import annotations

import math
from typing import Any

from foveal.core.dtypes import FLOAT32, as_dtype
from foveal.core.errors import InputError
from foveal.core.quantization import Quantization
from foveal.core.types import TensorSpec
from foveal.cv.coordinates import as_coordinates
from foveal.graph.build import apply
from foveal.graph.trace.traced import Traced, traced
from foveal.ops.arguments import require
from foveal.ops.cv import arithmetic
from foveal.runtime.api.direct import Image, Tensor, as_scalar, direct_with

_PLAIN = Quantization((1,), (0,))

_LAYOUTS = ((0, 1, 2, 3), (0, 3, 1, 2), (1, 2, 3), (3, 1, 2), (0, 1, 2), (1, 2))
"""The orders of NHWC's axes that a model may take. It may leave out a batch or channel of one."""


def _as_numbers(name: str, given: Any) -> Any:
    return as_coordinates(name, as_scalar(name, given))


@direct_with(mean=_as_numbers, std=_as_numbers)
def normalize(
    x: Image, mean: Tensor | float = 0, std: Tensor | float = 1, *, like: TensorSpec | None = None
) -> Traced:
    """`(x - mean) / std` in float32, for an image or a batch of them with channels last.

    `like` is one of a model's `inputs`. The result then has its layout, type and quantization.
    """
    given = traced(x)
    with arithmetic.normalize.named_in_errors():
        require(like is None or isinstance(like, TensorSpec), "like must be one of model.inputs")
        quantization = (like and like.quantization) or _PLAIN
        require(quantization.axis is None, "like must have one scale for the whole tensor")
    encoding = (as_dtype(like.dtype) if like else FLOAT32, *quantization.scales)
    is_batch, shape = given.ndim == 4, given.value.shape
    image = given.reshape(math.prod(shape[:2]), *shape[2:]) if is_batch else given
    result = Traced(
        apply(arithmetic.normalize, image, mean, std, *encoding, *quantization.zero_points)
    )
    result = result.reshape(shape) if is_batch else result
    return _laid_out(result, like) if like else result


def _laid_out(images: Traced, like: TensorSpec) -> Traced:
    """The images in the first of `_LAYOUTS` that the model's input admits."""
    batch = images if images.ndim == 4 else images.reshape((1, *images.value.shape, 1)[:4])
    for order in _LAYOUTS:
        shape = tuple(batch.value.shape[axis] for axis in order)
        if math.prod(shape) == batch.value.type.size and like.admits(shape):
            are_planes = order[-1] != 3 and batch.value.shape[3] > 1
            return (batch.transpose(0, 3, 1, 2) if are_planes else batch).reshape(shape)
    count, height, width, channels = batch.value.shape
    raise InputError(
        f"normalize: input {like.name!r} is {like}, which does not take {count} image(s) "
        f"of {height} x {width} x {channels}; resize or letterbox first"
    )
