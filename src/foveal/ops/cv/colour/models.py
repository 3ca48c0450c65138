"""The arithmetic between gray, RGB and YUV.

To and from YUV it is fixed point, with every intermediate within 16 bits, and it stays within one
level of the real-valued formulas.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from foveal.core.dtypes import UINT8, UINT16, DType
from foveal.ir.arithmetic import cast, const, maximum
from foveal.ir.expr import Expr
from foveal.ops.arguments import one_of
from foveal.ops.cv.support.pixels import convert, divide_rounded, widen

Pixel: TypeAlias = dict[str, Expr]
"""Samples by the letter of their channel. Gray is a "y" without "u" and "v"."""

_RED_AND_BLUE_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
_BLACK_AND_SPANS = {"limited": (16, 219, 224), "full": (0, 255, 255)}
_NEUTRAL_CHROMA = 128

_GRAY_UNIT = 2**15
_YUV_BITS = 8
_RGB_BITS = 5
"""The fractional bits of RGB from YUV. Unclamped blue reaches 547, so int16 holds no more."""


@dataclass(frozen=True)
class ColourStandard:
    """The coefficients of a YUV matrix (BT.601 or BT.709) and range (limited or full)."""

    red_weight: float
    blue_weight: float
    black: int
    luma_gain: float
    chroma_gain: float

    @classmethod
    def named(cls, matrix: str, range: str) -> ColourStandard:
        weights = _RED_AND_BLUE_WEIGHTS[one_of("matrix", matrix, _RED_AND_BLUE_WEIGHTS)]
        black, luma_span, chroma_span = _BLACK_AND_SPANS[one_of("range", range, _BLACK_AND_SPANS)]
        return cls(*weights, black, luma_span / 255, chroma_span / 255)

    @property
    def green_weight(self) -> float:
        return 1 - self.red_weight - self.blue_weight

    def translate(self, pixel: Pixel, channels: str) -> Pixel:
        """The same colour in the model that has these channels."""
        dtype = next(iter(pixel.values())).dtype
        if "r" in channels:
            if "r" not in pixel:
                pixel = self._rgb(pixel) if "u" in pixel else dict.fromkeys("rgb", pixel["y"])
            return {"a": _opaque(dtype), **pixel}
        if "r" in pixel:
            return self._yuv(pixel) if "u" in channels else {"y": self._gray(pixel)}
        return {**dict.fromkeys("uv", const(_NEUTRAL_CHROMA, dtype)), **pixel}

    def _gray(self, pixel: Pixel) -> Expr:
        red, green, blue = (widen(pixel[name]) for name in "rgb")
        if red.dtype.is_float:
            return red * self.red_weight + green * self.green_weight + blue * self.blue_weight
        of_red = round(self.red_weight * _GRAY_UNIT)
        of_green = round(self.green_weight * _GRAY_UNIT)
        total = red * of_red + green * of_green + blue * (_GRAY_UNIT - of_red - of_green)
        return cast(divide_rounded(total, _GRAY_UNIT), pixel["r"].dtype)

    def _yuv(self, pixel: Pixel) -> Pixel:
        red, green, blue = (widen(pixel[name]) for name in "rgb")

        def channel(offset: int, gain: float, of_red: float, of_blue: float, of_all: int) -> Expr:
            """One of y, u and v. Green takes up the weights' rounding, so grays have no tint."""
            r, b, whole = (round(w * gain * 2**_YUV_BITS) for w in (of_red, of_blue, of_all))
            # Halves go down, which keeps the full range's 255.5 within a byte.
            bias = (offset << _YUV_BITS) + 2 ** (_YUV_BITS - 1) - 1
            return cast((red * r + blue * b + bias + green * (whole - r - b)) >> _YUV_BITS, UINT8)

        kr, kb, half = self.red_weight, self.blue_weight, self.chroma_gain / 2
        return {
            "y": channel(self.black, self.luma_gain, kr, kb, 1),
            "u": channel(_NEUTRAL_CHROMA, half, -kr / (1 - kb), 1, 0),
            "v": channel(_NEUTRAL_CHROMA, half, 1, -kb / (1 - kr), 0),
        }

    def _rgb(self, pixel: Pixel) -> Pixel:
        above_black = maximum(widen(pixel["y"]), self.black) - self.black
        luma = _scaled(above_black, 1 / self.luma_gain) + 2 ** (_RGB_BITS - 1)
        v_in_red = 2 * (1 - self.red_weight) / self.chroma_gain
        u_in_blue = 2 * (1 - self.blue_weight) / self.chroma_gain

        def chroma(name: str, factor: float) -> Expr:
            return _scaled(widen(pixel[name]), factor, _NEUTRAL_CHROMA)

        totals = {
            "r": luma + chroma("v", v_in_red),
            "g": luma
            - chroma("u", u_in_blue * self.blue_weight / self.green_weight)
            - chroma("v", v_in_red * self.red_weight / self.green_weight),
            "b": luma + chroma("u", u_in_blue),
        }
        return {name: convert(total >> _RGB_BITS, UINT8) for name, total in totals.items()}


def _scaled(byte: Expr, factor: float, origin: int = 0) -> Expr:
    """`(byte - origin) * factor` with `_RGB_BITS` fractional bits, from one 16-bit product."""
    weights = {spare: round(factor * (1 << _RGB_BITS + spare)) for spare in range(UINT8.bits)}
    spare = max(spare for spare, weight in weights.items() if UINT16.holds(0, 255 * weight))
    while spare and weights[spare] % 2 == 0:
        spare -= 1
    return (byte * weights[spare] >> spare) - (origin * weights[spare] >> spare)


def _opaque(dtype: DType) -> Expr:
    return const(1 if dtype.is_float else dtype.limits[1], dtype)
