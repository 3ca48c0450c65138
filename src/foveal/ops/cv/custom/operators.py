"""Turns a user's function of samples into an operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from foveal.core.dtypes import BOOL, FLOAT32, INT64, UINT8, DType, DTypeLike
from foveal.ir.arithmetic import cast, const, select
from foveal.ir.expr import Axis, Expr
from foveal.ir.tensor import Stage, Tensor, stage
from foveal.ir.traverse import substitute
from foveal.ops.arguments import require, require_plain
from foveal.ops.cv.custom.samples import CHANNEL, Sample, Window, as_sample
from foveal.ops.cv.support.borders import Border, BorderValue, stencil
from foveal.ops.cv.support.pixels import (
    ARITHMETIC_TYPES,
    Overflow,
    convert,
    require_image,
    resized_like,
    result_type,
)
from foveal.ops.definition import AnyOperator, operator
from foveal.ops.roles import Image


@dataclass(frozen=True)
class Slot:
    """Stands for one of the operator's images, or one of its run-time numbers."""

    name: str
    is_image: bool
    place: int


@dataclass(frozen=True)
class Call:
    """The user's arguments, with a `Slot` for each run-time value."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    meaning: str = ""
    """A digest of what the function computes, which changes with the state that it reads."""

    @property
    def slots(self) -> list[Slot]:
        return [each for each in (*self.args, *self.kwargs.values()) if isinstance(each, Slot)]

    def made_to(self, function: Callable[..., Any], values: dict[Slot, Any]) -> Any:
        def filled(argument: Any) -> Any:
            return values[argument] if isinstance(argument, Slot) else argument

        keywords = {name: filled(argument) for name, argument in self.kwargs.items()}
        return function(*map(filled, self.args), **keywords)


def custom_operator(
    function: Callable[..., Any], name: str, size: tuple[int, int] | None
) -> AnyOperator:
    """`function` sees each image as a `Window` of this size, or without one as a `Sample`."""

    def definition(
        images: Sequence[Image],
        numbers: Sequence[Tensor],
        call: Call,
        dtype: DTypeLike | None,
        overflow: Overflow,
        border: Border = "replicate",
        border_value: BorderValue = 0,
    ) -> tuple[Image, ...]:
        _check_images({slot.name: images[slot.place] for slot in call.slots if slot.is_image})
        reader = _Reader(images[0], size, border, border_value)
        values = {
            slot: reader.image(images[slot.place])
            if slot.is_image
            else _numbers(slot.name, numbers[slot.place])
            for slot in call.slots
        }
        returned = call.made_to(function, values)
        results = returned if isinstance(returned, tuple) else (returned,)
        require(results and returned is not None, "the function must return a value")
        dtypes = dtype if isinstance(dtype, tuple) else (dtype,) * len(results)
        require(
            len(dtypes) == len(results),
            f"dtype must be one type, or one for each of {len(results)} result(s)",
        )
        return tuple(
            reader.everywhere(_finished(as_sample(result), wanted, images[0].dtype, overflow))
            for result, wanted in zip(results, dtypes, strict=True)
        )

    definition.__name__ = name
    return operator(definition)


def _check_images(images: dict[str, Image]) -> None:
    require(images, "at least one argument must be an image")
    first_name, first = next(iter(images.items()))
    for name, image in images.items():
        require_image(name, image, (*ARITHMETIC_TYPES, BOOL))
        require(
            image.shape[:2] == first.shape[:2],
            f"{name} must have the height and width of {first_name}, {first.shape[:2]}, "
            f"not {image.shape[:2]}",
        )


def _numbers(name: str, given: Tensor) -> Sample:
    require_plain(name, given)
    require(0 not in given.shape, f"{name} must not be empty")
    value = given[(CHANNEL,)[: given.rank]]
    value = value if INT64.holds(*value.bounds) else cast(value, FLOAT32)
    return Sample(value, *given.known_shape)


def _finished(
    result: Sample, dtype: DTypeLike | None, image_type: DType, overflow: Overflow
) -> Sample:
    """A condition becomes a mask of 255 and 0."""
    value, usual = result.value, UINT8 if BOOL in (image_type, result.value.dtype) else image_type
    if value.dtype is BOOL:
        value = select(value, const(255, UINT8), 0)
    target = result_type(dtype, usual, ARITHMETIC_TYPES)
    return Sample(convert(value, target, overflow), result.channels)


class _Reader:
    """Reads images around one pixel of the result, which stands for all of them."""

    def __init__(
        self, first: Image, size: tuple[int, int] | None, border: Border, value: BorderValue
    ) -> None:
        self._first, self._size, self._border, self._value = first, size, border, value
        self._shape = self._moved(first, 0, 0).shape[:2]
        self._pixel = Axis(self._shape[0]), Axis(self._shape[1])

    def _moved(self, image: Image, down: int, right: int) -> Stage:
        size = self._size or (1, 1)
        return stencil(image, size, self._border, self._value, lambda at: at(down, right))

    def _tap(self, image: Image, down: int, right: int) -> Sample:
        moved = self._moved(image, down, right)
        here = dict(zip(moved.axes, (*self._pixel, CHANNEL), strict=False))
        return self._sample(substitute(moved.body, here), image)

    def image(self, image: Image) -> Sample | Window:
        if self._size is None:
            return self._sample(image[(*self._pixel, CHANNEL)[: image.rank]], image)
        # Each image has run-time extents of its own; with the first's, all share one border test.
        height, width = self._first.shape[:2]
        source = resized_like(image, height, width, lambda *position: image[position])
        return Window(self._size, lambda down, right: self._tap(source, down, right))

    @staticmethod
    def _sample(value: Expr, image: Image) -> Sample:
        return Sample(value, image.known_extent(2) if image.rank == 3 else None)

    def everywhere(self, result: Sample) -> Image:
        def element(*position: Expr) -> Expr:
            variables = (*self._pixel, CHANNEL)
            return substitute(result.value, dict(zip(variables, position, strict=False)))

        return stage((*self._shape, result.channels) if result.channels else self._shape, element)
