"""Colour conversion: unpack one format, change the colour model, and pack another."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from foveal.ir.arithmetic import cast, minimum
from foveal.ir.expr import Expr
from foveal.ops.arguments import flag, one_of, require
from foveal.ops.cv.colour.formats import Picture, format_named
from foveal.ops.cv.colour.models import ColourStandard, Pixel
from foveal.ops.cv.support.pixels import divide_rounded, widen
from foveal.ops.definition import operator
from foveal.ops.roles import Image


@operator
def extract_channel(x: Sequence[Image], format: str, channel: str | int) -> Image:
    """One channel of a packed array or of planes, by its letter or its number."""
    layout = format_named("format", format)
    letters = layout.channels
    chosen = one_of("channel", channel, (*letters, *letters.upper(), *range(len(letters))))
    letter = letters[chosen] if isinstance(chosen, int) else str(chosen).lower()
    return layout.plane(layout.read("x", x, layout.dtypes), letter)


@operator
def combine_channels(planes: Sequence[Image], format: str) -> Image:
    """The packed array of `format`, from a plane for each of its channels."""
    layout = format_named("format", format)
    require(
        len(planes) == len(layout.channels),
        f"planes must be {len(layout.channels)} image(s) for {format} "
        f"({', '.join(layout.channels)}), not {len(planes)}",
    )
    return layout.pack(layout.read("planes", planes, layout.dtypes))


def _mean(left: Expr, right: Expr) -> Expr:
    return cast(divide_rounded(widen(left) + widen(right), 2), left.dtype)


@operator
def convert_color(
    x: Sequence[Image], source: str, target: str, matrix: str, range: str, planes: bool
) -> Image | tuple[Image, ...]:
    """`x` in the format `target`: one packed array, or its `planes`.

    Each sample reads `x` directly, so that a reader can compute just those it needs.
    """
    given, wanted = format_named("source", source), format_named("target", target)
    standard, splits = ColourStandard.named(matrix, range), flag("planes", planes)
    picture = given.read("x", x, [dtype for dtype in given.dtypes if dtype in wanted.dtypes])

    def pixel(row: Expr, column: Expr) -> Pixel:
        return {
            name: plane(row // given.subsampling(name)[0], column // given.subsampling(name)[1])
            for name, plane in picture.planes.items()
        }

    def sample(channel: str, row: Expr, column: Expr) -> Expr:
        down, across = wanted.subsampling(channel)
        seen = pixel(row * down, column * across)
        # As in OpenCV, 4:2:0 takes the top left pixel of four, and 4:2:2 the mean of its pair.
        if down < across and given.chroma_subsampling[1] == 1:
            second = 2 * column + 1
            beside = pixel(row, minimum(second, picture.width - 1) if splits else second)
            seen = {name: _mean(seen[name], beside[name]) for name in seen}
        return standard.translate(seen, wanted.channels)[channel]

    samples = {channel: functools.partial(sample, channel) for channel in wanted.channels}
    converted = Picture(picture.height, picture.width, samples)
    if splits:
        return tuple(wanted.plane(converted, held) for held in wanted.plane_contents)
    return wanted.pack(converted)
