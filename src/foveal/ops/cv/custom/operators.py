"""The tracing of a user's function of samples into an operator's definition."""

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
class RunTimeArgument:
    """The placeholder for an argument that is one of the operator's images or numbers."""

    name: str
    is_image: bool
    place: int


@dataclass(frozen=True)
class UserCall:
    """The user's arguments, with a `RunTimeArgument` for each run-time value."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    meaning: str = ""
    """A digest of what the function computes, which changes with the state that it reads."""

    @property
    def run_time_arguments(self) -> list[RunTimeArgument]:
        given = (*self.args, *self.kwargs.values())
        return [each for each in given if isinstance(each, RunTimeArgument)]

    def applied(self, function: Callable[..., Any], values: dict[RunTimeArgument, Any]) -> Any:
        """The result of `function` on these arguments, with `values` for the run-time ones."""

        def filled(argument: Any) -> Any:
            return values[argument] if isinstance(argument, RunTimeArgument) else argument

        keywords = {name: filled(argument) for name, argument in self.kwargs.items()}
        return function(*map(filled, self.args), **keywords)


def custom_operator(
    function: Callable[..., Any], name: str, size: tuple[int, int] | None
) -> AnyOperator:
    """The operator that computes `function` at each pixel.

    `function` sees each image as a `Window` of this size, or without one as a `Sample`.
    """

    def definition(
        images: Sequence[Image],
        numbers: Sequence[Tensor],
        call: UserCall,
        dtype: DTypeLike | None,
        overflow: Overflow,
        border: Border = "replicate",
        border_value: BorderValue = 0,
    ) -> tuple[Image, ...]:
        given = call.run_time_arguments
        _check_images({each.name: images[each.place] for each in given if each.is_image})
        reader = _PixelReader(images[0], size, border, border_value)
        values = {
            each: reader.image(images[each.place])
            if each.is_image
            else _numbers(each.name, numbers[each.place])
            for each in given
        }
        returned = call.applied(function, values)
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
    """A result of the function in its output type. A condition becomes a mask of 255 and 0."""
    value, default = result.value, UINT8 if BOOL in (image_type, result.value.dtype) else image_type
    if value.dtype is BOOL:
        value = select(value, const(255, UINT8), 0)
    target = result_type(dtype, default, ARITHMETIC_TYPES)
    return Sample(convert(value, target, overflow), result.channels)


class _PixelReader:
    """A reader of images around one symbolic pixel, which stands for all of the result's."""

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
        """The argument that the user's function gets for `image`."""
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
        """The image that has `result` at each pixel."""

        def element(*position: Expr) -> Expr:
            variables = (*self._pixel, CHANNEL)
            return substitute(result.value, dict(zip(variables, position, strict=False)))

        return stage((*self._shape, result.channels) if result.channels else self._shape, element)
