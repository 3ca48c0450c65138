"""Boxes, masks and captions, at a size that suits the picture."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from foveal.core.dtypes import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_GOLDEN = 0.618034
"""Steps of this around the circle of hues keep near numbers far apart."""
_MASK_OPACITY = 140
_LONGEST_CAPTION = 60


def draw_box(picture: Image, box: Sequence[float], caption: str, number: int) -> None:
    from PIL import ImageDraw

    (left, right), (top, bottom) = sorted(box[::2]), sorted(box[1::2])
    size = _text_size(picture)
    frame = (left, top, right, bottom)
    ImageDraw.Draw(picture).rectangle(frame, outline=_colour(number), width=max(size // 7, 2))
    _draw_caption(picture, caption, left, max(top - _line_height(picture), 0), number)


def draw_mask(picture: Image, mask: Array, number: int) -> None:
    from PIL import Image

    small = Image.fromarray(mask.astype(np.uint8) * np.uint8(_MASK_OPACITY))
    picture.paste(_colour(number), mask=small.resize(picture.size, Image.Resampling.BILINEAR))


def draw_legend(picture: Image, entries: Sequence[tuple[str, int | None]]) -> None:
    """Draws captions at the top left, each in the colour of its number, or else white."""
    for row, (caption, number) in enumerate(entries):
        _draw_caption(picture, caption, 0, row * _line_height(picture), number)


def _draw_caption(picture: Image, caption: str, x: float, y: float, number: int | None) -> None:
    from PIL import ImageDraw, ImageFont

    size, pen = _text_size(picture), ImageDraw.Draw(picture)
    font, height = ImageFont.load_default(size), _line_height(picture)
    text = " ".join(caption[:_LONGEST_CAPTION].split())
    width = pen.textlength(text, font) + size / 2
    x = max(min(x, picture.width - width), 0)
    pen.rectangle((x, y, x + width, y + height), "white" if number is None else _colour(number))
    pen.text((x + size / 4, y + height / 2), text, "black", font, anchor="lm")


def _text_size(picture: Image) -> int:
    return max(sum(picture.size) // 100, 12)


def _line_height(picture: Image) -> int:
    return _text_size(picture) * 4 // 3


def _colour(number: int) -> tuple[int, ...]:
    """The colour of a class, light enough for black text."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.65, 1))
