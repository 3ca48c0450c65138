"""Where each colour format keeps its samples."""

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
"""Gives one channel's sample at a row and column of its own, perhaps coarser, grid."""


@dataclass(frozen=True)
class Frame:
    """A picture, whatever its layout in memory."""

    height: Extent
    width: Extent
    planes: Mapping[str, Plane]


def _plane_of(image: Image, channel: int = 0) -> Plane:
    return lambda y, x: image[(y, x, channel)[: image.rank]]


@dataclass(frozen=True)
class Format(ABC):
    name: str
    channels: str
    """A letter for each, in the order in which planes are given."""
    chroma_steps: ClassVar[tuple[int, int]] = (1, 1)
    """How many rows and columns of pixels share one sample of "u" and one of "v"."""

    @property
    def dtypes(self) -> Sequence[DType]:
        return (UINT8,) if "u" in self.channels else SAMPLE_TYPES

    @property
    def plane_contents(self) -> Sequence[str]:
        """The channels in each plane, when this format is split into planes."""
        return self.channels

    def steps(self, channel: str) -> tuple[int, int]:
        return self.chroma_steps if channel in "uv" else (1, 1)

    def plane_size(self, channel: str, height: Extent, width: Extent) -> tuple[Extent, Extent]:
        rows, columns = self.steps(channel)
        return (height + rows - 1) // rows, (width + columns - 1) // columns

    def read(self, name: str, arrays: Sequence[Image], dtypes: Sequence[DType]) -> Frame:
        """The frame in one packed array, or in several planes."""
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
        return Frame(height, width, planes)

    def plane(self, frame: Frame, held: str) -> Image:
        """One or more channels of the frame, at their own size."""
        size = self.plane_size(held[0], frame.height, frame.width)
        if len(held) == 1:
            return stage(size, frame.planes[held])
        samples = [frame.planes[channel] for channel in held]
        return stage((*size, len(held)), lambda y, x, c: pick(c, [at(y, x) for at in samples]))

    def pack(self, frame: Frame) -> Image:
        for what, extent, step in zip(
            ("height", "width"), (frame.height, frame.width), self.chroma_steps, strict=True
        ):
            require(
                extent % step == 0,
                f"the {what} must be even to pack {self.name} in one array, not {extent}",
            )
        return self._pack(frame)

    @abstractmethod
    def _unpack(self, name: str, array: Image, dtypes: Sequence[DType]) -> Frame: ...

    @abstractmethod
    def _pack(self, frame: Frame) -> Image: ...


def _side_by_side(array: Image, held: str, top: Extent = 0) -> dict[str, Plane]:
    """The channels that take turns along the rows of `array`, from row `top` on."""

    def sample(place: int, y: Expr, x: Expr) -> Expr:
        if channel_count(array) == len(held):
            return _plane_of(array, place)(top + y, x)
        return _plane_of(array)(top + y, len(held) * x + place)

    return {channel: functools.partial(sample, place) for place, channel in enumerate(held)}


def _in_turn(frame: Frame, held: str, y: Expr, x: Expr) -> Expr:
    """Column `x` of a row in which two channels take turns."""
    return pick(x % 2, [frame.planes[channel](y, x // 2) for channel in held])


@dataclass(frozen=True)
class _Interleaved(Format):
    """Height x width x channels."""

    def _unpack(self, name: str, array: Image, dtypes: Sequence[DType]) -> Frame:
        require_image(name, array, dtypes, [len(self.channels)])
        return Frame(array.shape[0], array.shape[1], _side_by_side(array, self.channels))

    def _pack(self, frame: Frame) -> Image:
        return self.plane(frame, self.channels)


@dataclass(frozen=True)
class _Packed422(Format):
    """Height x width x 2: each pixel has its luma, and u or v in turn."""

    luma_place: int
    chroma_steps = (1, 2)

    def _unpack(self, name: str, array: Image, dtypes: Sequence[DType]) -> Frame:
        require_image(name, array, dtypes, [2])
        height, width = array.shape[:2]
        require(width % 2 == 0, f"{name} must have an even width for {self.name}, not {width}")
        chroma = _plane_of(array, 1 - self.luma_place)
        planes: dict[str, Plane] = {
            "y": _plane_of(array, self.luma_place),
            "u": lambda y, x: chroma(y, 2 * x),
            "v": lambda y, x: chroma(y, 2 * x + 1),
        }
        return Frame(height, width, planes)

    def _pack(self, frame: Frame) -> Image:
        def element(y: Expr, x: Expr, c: Expr) -> Expr:
            is_luma = equal(c, self.luma_place)
            return select(is_luma, frame.planes["y"](y, x), _in_turn(frame, "uv", y, x))

        return stage((frame.height, frame.width, 2), element)


@dataclass(frozen=True)
class _Packed420(Format):
    """The rows of luma, and then half as many that hold the chroma."""

    chroma_steps = (2, 2)

    def _unpack(self, name: str, array: Image, dtypes: Sequence[DType]) -> Frame:
        require_image(name, array, dtypes, [1])
        rows, width = array.shape[:2]
        require(
            rows % 3 == 0 and width % 2 == 0,
            f"{name} must be (1.5 x height) x width for {self.name}, with an even height and "
            f"width, but its shape is {array.shape}",
        )
        height = rows // 3 * 2
        return Frame(height, width, {"y": _plane_of(array), **self._chroma(array, height)})

    @abstractmethod
    def _chroma(self, array: Image, height: Extent) -> dict[str, Plane]: ...


@dataclass(frozen=True)
class _SemiPlanar(_Packed420):
    chroma_order: str

    @property
    def plane_contents(self) -> Sequence[str]:
        return "y", self.chroma_order

    def _chroma(self, array: Image, height: Extent) -> dict[str, Plane]:
        return _side_by_side(array, self.chroma_order, top=height)

    def _pack(self, frame: Frame) -> Image:
        height = frame.height

        def element(y: Expr, x: Expr) -> Expr:
            luma = frame.planes["y"](minimum(y, height - 1), x)
            chroma = _in_turn(frame, self.chroma_order, maximum(y - height, 0), x)
            return select(y < height, luma, chroma)

        return stage((height + height // 2, frame.width), element)


@dataclass(frozen=True)
class _Planar(_Packed420):
    """All of u and then all of v, two of their rows to each row of the array."""

    def _chroma(self, array: Image, height: Extent) -> dict[str, Plane]:
        def sample(rows_before: Extent, y: Expr, x: Expr) -> Expr:
            row = rows_before + y
            return _plane_of(array)(height + row // 2, row % 2 * (array.shape[1] // 2) + x)

        return {"u": functools.partial(sample, 0), "v": functools.partial(sample, height // 2)}

    def _pack(self, frame: Frame) -> Image:
        """In rows of half the width, since each of those lies within one row of one plane."""
        height, half_height, half_width = frame.height, frame.height // 2, frame.width // 2

        def element(row: Expr, x: Expr) -> Expr:
            luma = frame.planes["y"](minimum(row // 2, height - 1), row % 2 * half_width + x)
            below = maximum(row - 2 * height, 0)
            u = frame.planes["u"](minimum(below, half_height - 1), x)
            v = frame.planes["v"](maximum(below - half_height, 0), x)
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


def format_named(argument: str, name: Any) -> Format:
    return _FORMATS[one_of(argument, name, _FORMATS)]
