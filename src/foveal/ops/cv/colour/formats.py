"""The colour formats: where each holds its samples, and how to unpack and pack them."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from foveal.core.dtypes import UINT8, DType
from foveal.ir.arithmetic import equal, maximum, minimum, select
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import stage
from foveal.ops.arguments import one_of, require
from foveal.ops.cv.support.pixels import SAMPLE_TYPES, channel_count, pick, require_image
from foveal.ops.roles import Image

Plane: TypeAlias = Callable[[Expr, Expr], Expr]
"""A function from a row and column of one channel's own, perhaps coarser, grid to its sample."""


@dataclass(frozen=True)
class Picture:
    """An image as a `Plane` for each channel's letter, whatever its layout in memory."""

    height: Extent
    width: Extent
    planes: Mapping[str, Plane]


def _plane_of(image: Image, channel: int = 0) -> Plane:
    return lambda y, x: image[(y, x, channel)[: image.rank]]


@dataclass(frozen=True)
class ColourFormat(ABC):
    """A layout of a picture's channels in one packed array, or in several planes."""

    name: str
    channels: str
    """A letter for each channel, in the order in which planes are given."""
    chroma_subsampling: ClassVar[tuple[int, int]] = (1, 1)
    """How many rows and columns of pixels share one sample of "u" and one of "v"."""

    @property
    def dtypes(self) -> Sequence[DType]:
        return (UINT8,) if "u" in self.channels else SAMPLE_TYPES

    @property
    def plane_contents(self) -> Sequence[str]:
        """The channels in each plane, when this format is split into planes."""
        return self.channels

    def subsampling(self, channel: str) -> tuple[int, int]:
        """How many rows and columns of pixels share one sample of `channel`."""
        return self.chroma_subsampling if channel in "uv" else (1, 1)

    def plane_size(self, channel: str, height: Extent, width: Extent) -> tuple[Extent, Extent]:
        rows, columns = self.subsampling(channel)
        return (height + rows - 1) // rows, (width + columns - 1) // columns

    def read(self, name: str, arrays: Sequence[Image], dtypes: Sequence[DType]) -> Picture:
        """The picture in one packed array, or in several planes."""
        if len(arrays) == 1:
            return self._unpack(name, arrays[0], dtypes)
        forms = {len(form): form for form in (self.plane_contents, self.channels)}
        require(
            len(arrays) in forms,
            f"{name} must be {' or '.join(map(str, forms))} plane(s) for {self.name}, "
            f"not {len(arrays)}",
        )
        require_image(f"{name}[0]", arrays[0], dtypes)
        height, width = arrays[0].shape[:2]
        planes: dict[str, Plane] = {}
        for place, (array, held) in enumerate(zip(arrays, forms[len(arrays)], strict=True)):
            label, size = f"{name}[{place}]", self.plane_size(held[0], height, width)
            require_image(label, array, [arrays[0].dtype])
            shapes = (*size, len(held)), (size[0], size[1] * len(held))
            require(
                array.shape in shapes,
                f"{label} holds {held} of {self.name}, so its shape must be {shapes[1]} or "
                f"{shapes[0]}, not {array.shape}",
            )
            planes |= _side_by_side(array, held)
        return Picture(height, width, planes)

    def plane(self, picture: Picture, held: str) -> Image:
        """One or more channels of the picture, at their own size."""
        size = self.plane_size(held[0], picture.height, picture.width)
        if len(held) == 1:
            return stage(size, picture.planes[held])
        samples = [picture.planes[channel] for channel in held]
        return stage((*size, len(held)), lambda y, x, c: pick(c, [at(y, x) for at in samples]))

    def pack(self, picture: Picture) -> Image:
        """The picture as one array of this format."""
        for what, extent, factor in zip(
            ("height", "width"),
            (picture.height, picture.width),
            self.chroma_subsampling,
            strict=True,
        ):
            require(
                extent % factor == 0,
                f"the {what} must be even to pack {self.name} in one array, not {extent}",
            )
        return self._pack(picture)

    @abstractmethod
    def _unpack(self, name: str, array: Image, dtypes: Sequence[DType]) -> Picture: ...

    @abstractmethod
    def _pack(self, picture: Picture) -> Image: ...


def _side_by_side(array: Image, held: str, top: Extent = 0) -> dict[str, Plane]:
    """The planes of the channels that alternate along the rows of `array`, from row `top` on."""

    def sample(place: int, y: Expr, x: Expr) -> Expr:
        if channel_count(array) == len(held):
            return _plane_of(array, place)(top + y, x)
        return _plane_of(array)(top + y, len(held) * x + place)

    return {channel: functools.partial(sample, place) for place, channel in enumerate(held)}


def _alternating(picture: Picture, held: str, y: Expr, x: Expr) -> Expr:
    """The sample in column `x` of a row in which the two channels `held` alternate."""
    return pick(x % 2, [picture.planes[channel](y, x // 2) for channel in held])


@dataclass(frozen=True)
class _Interleaved(ColourFormat):
    """A format of height x width x channels, without subsampling."""

    def _unpack(self, name: str, array: Image, dtypes: Sequence[DType]) -> Picture:
        require_image(name, array, dtypes, [len(self.channels)])
        return Picture(array.shape[0], array.shape[1], _side_by_side(array, self.channels))

    def _pack(self, picture: Picture) -> Image:
        return self.plane(picture, self.channels)


@dataclass(frozen=True)
class _Packed422(ColourFormat):
    """A format of height x width x 2, in which each pixel has its luma, and u or v in turn."""

    luma_place: int
    chroma_subsampling = (1, 2)

    def _unpack(self, name: str, array: Image, dtypes: Sequence[DType]) -> Picture:
        require_image(name, array, dtypes, [2])
        height, width = array.shape[:2]
        require(width % 2 == 0, f"{name} must have an even width for {self.name}, not {width}")
        chroma = _plane_of(array, 1 - self.luma_place)
        planes: dict[str, Plane] = {
            "y": _plane_of(array, self.luma_place),
            "u": lambda y, x: chroma(y, 2 * x),
            "v": lambda y, x: chroma(y, 2 * x + 1),
        }
        return Picture(height, width, planes)

    def _pack(self, picture: Picture) -> Image:
        def element(y: Expr, x: Expr, c: Expr) -> Expr:
            is_luma = equal(c, self.luma_place)
            return select(is_luma, picture.planes["y"](y, x), _alternating(picture, "uv", y, x))

        return stage((picture.height, picture.width, 2), element)


@dataclass(frozen=True)
class _Packed420(ColourFormat):
    """A format with the rows of luma, and then half as many that hold the chroma."""

    chroma_subsampling = (2, 2)

    def _unpack(self, name: str, array: Image, dtypes: Sequence[DType]) -> Picture:
        require_image(name, array, dtypes, [1])
        rows, width = array.shape[:2]
        require(
            rows % 3 == 0 and width % 2 == 0,
            f"{name} must be (1.5 x height) x width for {self.name}, with an even height and "
            f"width, but its shape is {array.shape}",
        )
        height = rows // 3 * 2
        return Picture(height, width, {"y": _plane_of(array), **self._chroma(array, height)})

    @abstractmethod
    def _chroma(self, array: Image, height: Extent) -> dict[str, Plane]: ...


@dataclass(frozen=True)
class _SemiPlanar(_Packed420):
    """A 4:2:0 format, such as NV12, in which u and v alternate along each row of chroma."""

    chroma_order: str

    @property
    def plane_contents(self) -> Sequence[str]:
        return "y", self.chroma_order

    def _chroma(self, array: Image, height: Extent) -> dict[str, Plane]:
        return _side_by_side(array, self.chroma_order, top=height)

    def _pack(self, picture: Picture) -> Image:
        height = picture.height

        def element(y: Expr, x: Expr) -> Expr:
            luma = picture.planes["y"](minimum(y, height - 1), x)
            chroma = _alternating(picture, self.chroma_order, maximum(y - height, 0), x)
            return select(y < height, luma, chroma)

        return stage((height + height // 2, picture.width), element)


@dataclass(frozen=True)
class _Planar(_Packed420):
    """A 4:2:0 format with all of u and then all of v, two of their rows to each of the array's."""

    def _chroma(self, array: Image, height: Extent) -> dict[str, Plane]:
        def sample(rows_before: Extent, y: Expr, x: Expr) -> Expr:
            row = rows_before + y
            return _plane_of(array)(height + row // 2, row % 2 * (array.shape[1] // 2) + x)

        return {"u": functools.partial(sample, 0), "v": functools.partial(sample, height // 2)}

    def _pack(self, picture: Picture) -> Image:
        """The picture in rows of half the width, each of which lies in one row of one plane."""
        height, half_height, half_width = picture.height, picture.height // 2, picture.width // 2

        def element(row: Expr, x: Expr) -> Expr:
            luma = picture.planes["y"](minimum(row // 2, height - 1), row % 2 * half_width + x)
            below = maximum(row - 2 * height, 0)
            u = picture.planes["u"](minimum(below, half_height - 1), x)
            v = picture.planes["v"](maximum(below - half_height, 0), x)
            return select(row < 2 * height, luma, select(below < half_height, u, v))

        return stage((3 * height, half_width), element)


_FORMATS = {
    each.name: each
    for each in (
        _Interleaved("gray", "y"),
        *(_Interleaved(order, order) for order in ("rgb", "bgr", "rgba", "bgra")),
        _SemiPlanar("nv12", "yuv", chroma_order="uv"),
        _SemiPlanar("nv21", "yuv", chroma_order="vu"),
        _Planar("i420", "yuv"),
        _Interleaved("yuv444", "yuv"),
        _Packed422("yuyv", "yuv", luma_place=0),
        _Packed422("uyvy", "yuv", luma_place=1),
    )
}


def format_named(argument: str, name: Any) -> ColourFormat:
    return _FORMATS[one_of(argument, name, _FORMATS)]
