"""Sums of products, which convolutions and matrix products have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, INT64, Array, DType, computing_type, promote
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.ir.arithmetic import cast
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index, volume
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import require

Positions: TypeAlias = Callable[..., tuple[Sequence[Extent], Sequence[Extent]]]
"""A function from a result's position and a step of its sum to positions in `x` and `weights`."""


_BIAS_SCALE_TOLERANCE = 1e-3
"""The relative error allowed in a bias's scale, which converters round in various ways."""


def sum_scales(x: Tensor | TensorType, weights: Tensor | TensorType) -> Array:
    """The quantum of a sum of products of the codes of `x` and `weights`, for each channel."""
    assert x.quantization is not None and weights.quantization is not None
    with np.errstate(over="ignore"):
        scales: Array = x.quantization.scale_vector * weights.quantization.scale_vector
    return scales


def is_in_quanta_of(bias: Quantization, scales: Array, tolerance: float) -> bool:
    """Whether a bias's codes can be added, as they are, to a sum with these scales."""
    is_near = abs(bias.scale_vector - scales) <= tolerance * bias.scale_vector
    return bias.zero_point_bounds == (0, 0) and bool(is_near.all())


def _value_type(tensor: Tensor) -> DType:
    return FLOAT32 if tensor.quantization else tensor.dtype


def _farthest_code(tensor: Tensor) -> float:
    """The greatest distance of a code from the tensor's zero point."""
    return max(map(abs, codes.centred_bounds(tensor)))


@dataclass(frozen=True)
class SumOfProducts:
    """The operands of a sum of products, and the quantization asked of its result."""

    x: Tensor
    weights: Tensor
    bias: Tensor | None
    channel_axis: int
    """The axis of `weights` that becomes the last axis of the result."""
    scale: float | None
    zero_point: int | None

    def summed(self, shape: Sequence[Extent], depth: Sequence[Extent], at: Positions) -> Tensor:
        """The stage of `shape` whose elements each sum products over the extents `depth`.

        `at(*position, *step)` says which elements of `x` and `weights` are multiplied.
        """
        if self.bias is not None:
            require(
                self.bias.shape == (shape[-1],),
                f"bias must have shape {(shape[-1],)}, not {self.bias.shape}",
            )
        if self.x.quantization is not None:
            return self._quantized(shape, depth, at)
        codes.require_no_scale(self.scale, self.zero_point)
        dtype = promote(self.x.dtype, _value_type(self.weights))
        if self.bias is not None and not dtype.is_float:
            dtype = promote(dtype, _value_type(self.bias))
        working = computing_type(dtype)

        def read(tensor: Tensor, position: Sequence[Extent]) -> Expr:
            value = codes.real_at(tensor, position) if tensor.quantization else tensor[position]
            return cast(value, working)

        def element(*position: Expr) -> Expr:
            bias = None if self.bias is None else read(self.bias, position[-1:])
            return cast(self._sum(read, position, depth, at, bias), dtype)

        return stage(shape, element)

    def _quantized(self, shape: Sequence[Extent], depth: Sequence[Extent], at: Positions) -> Tensor:
        codes.uniform("x", self.x)
        weights = self.weights.quantization
        require(weights is not None, "a quantized x needs quantized weights")
        assert weights is not None
        require(
            weights.axis in (None, self.channel_axis),
            f"the weights' scales must run along axis {self.channel_axis}, not {weights.axis}",
        )
        codes.require_code_type(self.x.dtype)
        require(
            self.weights.dtype.bits <= self.x.dtype.bits,
            "the weights' codes must have no more bits than those of x",
        )
        scales = sum_scales(self.x, self.weights)
        self._require_bias_in_quanta_of(scales)

        if self.scale is None and self.zero_point is None:
            return stage(shape, lambda *position: self._total(position, depth, at))
        dtype = self.x.dtype
        result = codes.result_quantization(self.scale, self.zero_point, dtype)
        factors = codes.rescaling(scales, result.scales[0])
        is_moderate = dtype.bits == 8 and factors.max() <= 0.5

        def element(*position: Expr) -> Expr:
            total = cast(self._total(position, depth, at), FLOAT32)
            quanta = total * codes.per_channel(factors.tolist(), FLOAT32, position[-1])
            return codes.round_to_code(
                quanta, result.zero_points[0], dtype, is_moderate=is_moderate
            )

        return stage(shape, element, result)

    def _total(self, position: Sequence[Expr], depth: Sequence[Extent], at: Positions) -> Expr:
        """The bias plus the products of centred codes: int32 for 8-bit `x`, else int64."""
        if self.x.dtype.bits == 8:
            return self._sum(codes.centred, position, depth, at, self._bias_at(position, INT32))
        # A short sum cannot leave int32, for which processors have dot products.
        most_terms = as_index(volume(depth)).bounds[1]
        largest = most_terms * _farthest_code(self.x) * _farthest_code(self.weights)
        working = INT32 if INT32.holds(-largest, largest) else INT64
        products = self._sum(lambda *e: cast(codes.centred(*e), working), position, depth, at)
        return cast(products, INT64) + self._bias_at(position, INT64)

    def _bias_at(self, position: Sequence[Expr], dtype: DType) -> Expr:
        return cast(0 if self.bias is None else self.bias[position[-1]], dtype)

    def _require_bias_in_quanta_of(self, scales: Array) -> None:
        if self.bias is None:
            return
        require(
            self.bias.dtype is INT32 or (self.bias.dtype is INT64 and self.x.dtype.bits == 16),
            "the bias of a quantized x must be int32, or for 16-bit codes int64",
        )
        if stated := self.bias.quantization:
            require(
                is_in_quanta_of(stated, scales, _BIAS_SCALE_TOLERANCE),
                "a quantized bias must have zero point 0, and the scale of x times the weights'",
            )

    def _sum(
        self,
        read: Callable[[Tensor, Sequence[Extent]], Expr],
        position: Sequence[Expr],
        depth: Sequence[Extent],
        at: Positions,
        initial: Expr | None = None,
    ) -> Expr:
        def term(*step: Expr) -> Expr:
            in_x, in_weights = at(*position, *step)
            return read(self.x, in_x) * read(self.weights, in_weights)

        return reduce("add", depth, term, initial)
