"""Turns decoded pictures into the RGB pixels that a player would show."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

from foveal.cli.video.frames import FilterChain, usual_matrix
from foveal.core.dtypes import Array
from foveal.core.limits import require_within

# The numbers of ITU-T H.273.
_UNSTATED_MATRICES = (2, 3)
_HDR_TRANSFERS = (16, 18)
"""PQ and HLG."""
_WIDE_PRIMARIES = (9, 11, 12)
"""BT.2020 and the two kinds of P3. Those of television differ little from sRGB's."""

_TO_SQUARE_PIXELS = "scale=w=max(1,round(iw*sar)):h=ih:eval=frame:flags=bilinear"
_TONE_MAPPING = "out_primaries=bt709:out_transfer=iec61966-2-1:intent=perceptual"


def displayed(pictures: Iterable[Any], stream: Any, name: str) -> Iterator[Array]:
    """An array for each picture. Their size and format may change along the way."""
    display = None
    stated_aspect = _container_aspect(stream)
    for picture in pictures:
        if not (display and display.suits(picture)):
            yield from display.show(None) if display else ()
            aspect = stated_aspect or stream.codec_context.sample_aspect_ratio or 1
            pixels = round(picture.width * max(aspect, 1)) * picture.height
            require_within("image_pixels", pixels, f"the size of {name}")
            display = _Display(picture, stated_aspect)
        yield from display.show(picture)
    yield from display.show(None) if display else ()


def _container_aspect(stream: Any) -> Fraction | None:
    """The shape of a pixel, where the container overrules what the pictures say."""
    aspect: Fraction | None = stream.sample_aspect_ratio
    return None if aspect == stream.codec_context.sample_aspect_ratio else aspect


class _Display:
    """The filters and the orientation for pictures of one form."""

    def __init__(self, first: Any, aspect: Fraction | None) -> None:
        self._form, self._deinterlaces = _form_of(first), first.interlaced_frame
        self._matrix = _display_matrix(first)
        filters = ["bwdif=mode=send_frame:deint=interlaced"] if self._deinterlaces else []
        if aspect:
            filters.append(f"setsar={aspect}:max=65535")
        filters += [*_conversion(first), "format=rgb24"]
        self._filters = FilterChain(first, filters)

    def suits(self, picture: Any) -> bool:
        is_combed = picture.interlaced_frame and not self._deinterlaces
        return _form_of(picture) == self._form and not is_combed

    def show(self, picture: Any) -> Iterator[Array]:
        """The arrays that are ready.

        Deinterlacing holds one back until the next picture, or `None`.
        """
        for result in self._filters.filtered(picture):
            yield _oriented(result.to_ndarray(), *self._matrix)


def _form_of(picture: Any) -> tuple[object, ...]:
    colour = picture.colorspace, picture.color_range, picture.color_primaries, picture.color_trc
    return picture.width, picture.height, picture.format.name, picture.rotation, colour


def _conversion(picture: Any) -> Iterator[str]:
    """The filters that give sRGB's colours, and square pixels."""
    width, height = picture.width, picture.height
    if picture.colorspace in _UNSTATED_MATRICES:
        yield f"setparams=colorspace={usual_matrix(width, height)}"
    if picture.color_trc in _HDR_TRANSFERS:
        yield f"{_TO_SQUARE_PIXELS}:{_TONE_MAPPING}"
        return
    # Other curves are shown as they are, and `scale` would refuse some of them.
    is_wide = picture.color_primaries in _WIDE_PRIMARIES
    yield "setparams=color_trc=iec61966-2-1" + ("" if is_wide else ":color_primaries=bt709")
    if is_wide:
        # `colorspace` is quicker and closer than `scale`, but takes only Y'CbCr of even sides.
        yield from ("scale=out_color_matrix=bt709:out_range=limited", "format=yuv444p10le")
        yield f"pad={width + width % 2}:{height + height % 2}"
        yield "colorspace=all=bt709:trc=iec61966-2-1:range=tv"
        yield f"crop={width}:{height}:0:0"
    yield _TO_SQUARE_PIXELS


def _display_matrix(picture: Any) -> tuple[int, int, int, int]:
    """The a, b, c and d of ISO 14496-12, which take (x, y) to (ax + cy, bx + dy)."""
    matrix = picture.side_data.get("DISPLAYMATRIX")
    return struct.unpack_from("2i4x2i", matrix) if matrix else (1, 0, 0, 1)


def _oriented(rgb: Array, a: int, b: int, c: int, d: int) -> Array:
    """The picture, mirrored as the display matrix says and turned by the nearest quarter turn."""
    if abs(b) > abs(a):
        rgb, a, d = rgb.swapaxes(0, 1), c, b
    return rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
