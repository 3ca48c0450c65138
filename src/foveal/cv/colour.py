"""Colour formats. A frame is one array, or a tuple of planes, each with a pitch of its own."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.graph.build import apply, make_node
from foveal.graph.trace.traced import Traced
from foveal.ops.cv.colour import conversion as ops
from foveal.runtime.api.direct import Direct, Image


def _arrays_of(frame: Image | Sequence[Image]) -> Sequence[Image]:
    return frame if isinstance(frame, list | tuple) else [frame]  # type: ignore[list-item]


def _in_public_shape(packed: Image, format: str) -> Image:
    """A packed array in its format's shape. I420 is computed in rows of half its width."""
    rows, columns, *_ = packed.value.shape
    return packed.reshape(rows // 2, 2 * columns) if format == "i420" else packed


@Direct
def extract_channel(x: Image | Sequence[Image], format: str, channel: str | int) -> Image:
    """One channel, by its letter or its number. Chroma keeps its subsampled size."""
    return Traced(apply(ops.extract_channel, _arrays_of(x), format, channel))


@Direct
def combine_channels(planes: Sequence[Image], format: str) -> Image:
    """One array from a plane for each channel: y, u and v, or else as the format's name spells."""
    return _in_public_shape(Traced(apply(ops.combine_channels, planes, format)), format)


@Direct
def convert_color(
    x: Image | Sequence[Image],
    source: str,
    target: str,
    matrix: str = "bt601",
    range: str = "limited",
    *,
    planes: bool = False,
) -> Image | tuple[Image, ...]:
    """`x` in another format: one array, or with `planes=True` a tuple of planes.

    The formats are gray, rgb, bgr, rgba, bgra, nv12, nv21, i420, yuv444, yuyv and uyvy. `matrix`
    is "bt601" or "bt709", and `range` is "limited" or "full".
    """
    node = make_node(ops.convert_color, _arrays_of(x), source, target, matrix, range, planes)
    results = tuple(map(Traced, node.outputs))
    return results if planes else _in_public_shape(results[0], target)
