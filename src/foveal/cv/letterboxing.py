"""Fitting a frame into a network's input with its proportions kept, and the way back."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from foveal.cv.coordinates import as_coordinates
from foveal.cv.geometry import resize
from foveal.graph.build import apply
from foveal.graph.trace.traced import Traced, traced
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import integers, one_of, require, require_plain
from foveal.ops.cv.geometry import letterboxing
from foveal.ops.cv.geometry.letterboxing import LetterboxFit
from foveal.ops.cv.support.borders import BorderValue
from foveal.ops.cv.support.interpolation import side
from foveal.ops.cv.support.pixels import require_image
from foveal.ops.definition import errors_named
from foveal.ops.nn import movement
from foveal.ops.spans import Span
from foveal.runtime.api.direct import Direct, Extent, Image, Rows, direct_with
from foveal.runtime.capture.recording import size_tables


def _checked(x: Image, height: int, width: int) -> tuple[Traced, tuple[int, int]]:
    image = traced(x)
    require_image("x", Tensor(*image.value.type))
    return image, (side("height", height), side("width", width))


@Direct
def letterbox(
    x: Image,
    *,
    width: Extent,
    height: Extent,
    interpolation: str = "linear",
    antialias: bool = False,
    border_value: BorderValue = 0,
    centered: bool = True,
) -> Traced:
    """The image as large as fits `width` x `height`, between bars of `border_value`.

    An odd pixel of margin goes below or to the right. Unless `centered`, all of the margin does.
    """
    with letterboxing.letterbox.named_in_errors():
        image, canvas = _checked(x, height, width)
        fit = LetterboxFit.of(image.value.shape, canvas, centered)
    inner = resize(
        image, width=fit.width, height=fit.height, interpolation=interpolation, antialias=antialias
    )
    return Traced(apply(letterboxing.letterbox, inner, fit.top, fit.left, *canvas, border_value))


@Direct
def unletterbox(
    x: Image, *, width: Extent, height: Extent, interpolation: str = "linear", centered: bool = True
) -> Traced:
    """A letterboxed image, such as a mask, without its bars and at its frame's own size."""
    with errors_named("unletterbox"):
        image, frame = _checked(x, height, width)
        fit = LetterboxFit.of(frame, image.value.shape, centered)
    channels = (Span(0, count) for count in image.value.shape[2:])
    spans = Span(fit.top, fit.height), Span(fit.left, fit.width), *channels
    inner = apply(movement.strided_slice, image, spans)
    boxed: Traced = resize(Traced(inner), width=width, height=height, interpolation=interpolation)
    return boxed


def _size(name: str, shape: Sequence[int]) -> tuple[int, ...]:
    extents = integers(name, shape, least=1)
    require(len(extents) in (2, 3), f"{name} must be (height, width) or an image's, not {shape}")
    return extents[:2]


@direct_with(boxes=as_coordinates)
def unletterbox_boxes(
    boxes: Rows,
    boxed_shape: Sequence[int],
    frame_shape: Sequence[int],
    *,
    units: str = "fractions",
    centered: bool = True,
) -> Traced:
    """Boxes or points on a letterboxed image, in the pixels of its frame and clipped to that.

    The last axis holds (y, x) pairs, such as (top, left, bottom, right). They are in "fractions" of
    the letterboxed image, or in its "pixels".
    """
    with letterboxing.unletterbox_boxes.named_in_errors():
        points = traced(boxes)
        require_plain("boxes", Tensor(*points.value.type))
        shape = points.value.shape
        require(
            shape and shape[-1] and shape[-1] % 2 == 0,
            f"boxes must have (y, x) pairs along its last axis, but its shape is {shape}",
        )
        canvas, frame = _size("boxed_shape", boxed_shape), _size("frame_shape", frame_shape)
        fit = LetterboxFit.of(frame, canvas, centered)
        unit = (1, 1) if one_of("units", units, ("fractions", "pixels")) == "pixels" else canvas
    steps = np.array([unit, fit[:2], np.divide(frame, fit[2:]), frame], np.float32)
    rows = points.reshape(math.prod(shape[:-1]), int(shape[-1]))
    (table,) = size_tables(rows.value, lambda _: [steps], steps.shape[-1])
    return Traced(apply(letterboxing.unletterbox_boxes, rows, table)).reshape(shape)
