"""Affine quantization: real value = (code - zero point) * scale."""

from __future__ import annotations

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from foveal.core.dtypes import INT32, Array, DType, as_array, as_dtype
from foveal.core.errors import InputError
from foveal.core.foreign import StandIn
from foveal.core.forks import cached_without_lock


@dataclass(frozen=True)
class Quantization:
    """One scale and zero point for a tensor, or one pair for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @staticmethod
    def of(
        scale: npt.ArrayLike,
        zero_point: npt.ArrayLike = 0,
        axis: int = 0,
        *,
        is_stored: bool = False,
    ) -> Quantization:
        """Checked parameters, from numbers or vectors. `axis` matters only for vectors.

        Codes that are stored, and so never computed, may have a scale of zero.
        """
        with np.errstate(over="ignore"):
            scales = as_array("scale", scale).astype("f4").ravel().tolist()
        zero_points = as_array("zero_point", zero_point).astype("f8").ravel().tolist()
        if len(lengths := {len(scales), len(zero_points)} - {1}) > 1:
            raise InputError("scale and zero_point must be numbers, or vectors of one length")
        if not isinstance(axis, numbers.Integral):
            raise InputError(f"axis must be a whole number, not {axis!r}")
        are_valid = all(0 < each < math.inf or (is_stored and each == 0) for each in scales)
        if 0 in lengths or not are_valid:
            raise InputError("scale must be positive and finite")
        if not all(map(float.is_integer, zero_points)):
            raise InputError("zero_point must be a whole number")
        count = max(lengths, default=1)
        return Quantization(
            tuple(scales) * (count // len(scales)),
            tuple(map(int, zero_points)) * (count // len(zero_points)),
            int(axis) if count > 1 else None,
        )

    @staticmethod
    def from_fields(scales: list[float], zero_points: list[int], axis: int | None) -> Quantization:
        """The parameters whose fields have been through JSON, and so are lists."""
        return Quantization(tuple(scales), tuple(zero_points), axis)

    @property
    def scale(self) -> float | Array:
        return self.scales[0] if self.axis is None else self.scale_vector.copy()

    @property
    def zero_point(self) -> int | Array:
        return self.zero_points[0] if self.axis is None else np.array(self.zero_points, np.int32)

    @cached_without_lock
    def scale_vector(self) -> Array:
        vector = np.array(self.scales, np.float32)
        vector.flags.writeable = False
        return vector

    @cached_without_lock
    def zero_point_bounds(self) -> tuple[int, int]:
        return min(self.zero_points), max(self.zero_points)

    def along(self, axis: int) -> Quantization:
        """The same parameters, after their axis has moved."""
        return self if self.axis in (None, axis) else dataclasses.replace(self, axis=axis)

    def fitted(self, dtype: DType, shape: tuple[Any, ...]) -> Quantization:
        """The parameters, checked against a tensor, with their axis counted from the front."""
        if not dtype.is_integer:
            raise InputError(f"quantized codes must be integers, not {dtype}")
        for holder in (dtype, INT32):
            if not holder.holds(*self.zero_point_bounds):
                raise InputError(f"zero_point is outside the range of {holder}")
        if self.axis is None:
            return self
        if not -len(shape) <= self.axis < len(shape) or shape[self.axis] != len(self.scales):
            raise InputError(
                f"{len(self.scales)} scales do not match axis {self.axis} of shape {shape}"
            )
        return self.along(self.axis % len(shape))

    def __hash__(self) -> int:
        """A hash of a few fields, as types are looked up often and may hold a thousand scales."""
        return hash((self.scales[0], self.scales[-1], self.zero_points[0], self.axis))

    def __repr__(self) -> str:
        """Every field in full. It is cached, as keys are made from it for every input shape."""
        return self._text

    @cached_without_lock
    def _text(self) -> str:
        return (
            f"Quantization(scales={self.scales}, zero_points={self.zero_points}, axis={self.axis})"
        )

    def __str__(self) -> str:
        if self.axis is None:
            return f"Quantization(scale={self.scale:g}, zero_point={self.zero_point})"
        return f"Quantization({len(self.scales)} scales along axis {self.axis})"


class Quantized:
    """An array of integer codes, with the scale and zero point that give them meaning.

    `scale` and `zero_point` are numbers, or vectors with one entry per index along `axis`.
    Inside `jit`, `codes` may be a traced tensor.
    """

    def __init__(
        self,
        codes: npt.ArrayLike | StandIn,
        scale: npt.ArrayLike,
        zero_point: npt.ArrayLike = 0,
        axis: int = 0,
    ) -> None:
        self.codes: Any = codes if isinstance(codes, StandIn) else as_array("codes", codes)
        self.quantization = Quantization.of(scale, zero_point, axis).fitted(
            as_dtype(self.dtype), self.shape
        )

    @property
    def scale(self) -> float | Array:
        return self.quantization.scale

    @property
    def zero_point(self) -> int | Array:
        return self.quantization.zero_point

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.codes.dtype
        return dtype

    def __repr__(self) -> str:
        return f"Quantized({self.codes!r}, {self.quantization})"
