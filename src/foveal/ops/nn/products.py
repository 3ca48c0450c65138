"""Sums of products, which convolutions and matrix products have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, Array, DType, computing_type, promote
from foveal.ir.arithmetic import cast
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import require

Positions: TypeAlias = Callable[..., tuple[Sequence[Extent], Sequence[Extent]]]


_BIAS_SCALE_TOLERANCE = 1e-3
"""Converters round the product of the two scales in various ways."""


def _value_type(tensor: Tensor) -> DType:
    return FLOAT32 if tensor.quantization else tensor.dtype


@dataclass(frozen=True)
class Product:
    """The operands of a sum of products, and the quantization asked of its result."""

    x: Tensor
    weights: Tensor
    bias: Tensor | None
    channel_axis: int
    """The axis of `weights` that becomes the last axis of the result."""
    scale: float | None
    zero_point: int | None

    def summed(self, shape: Sequence[Extent], depth: Sequence[Extent], at: Positions) -> Tensor:
        """`at(*position, *step)` says which elements of `x` and `weights` are multiplied."""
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

        return stage(shape, lambda *p: cast(self._sum(read, p, depth, at), dtype))

    def _quantized(self, shape: Sequence[Extent], depth: Sequence[Extent], at: Positions) -> Tensor:
        x_scale, _ = codes.uniform("x", self.x)
        weights = self.weights.quantization
        require(weights is not None, "a quantized x needs quantized weights")
        assert weights is not None
        require(
            weights.axis in (None, self.channel_axis),
            f"the weights' scales must run along axis {self.channel_axis}, not {weights.axis}",
        )
        require(self.x.dtype.bits == self.weights.dtype.bits == 8, "codes must have 8 bits")
        with np.errstate(over="ignore"):
            sum_scales = np.float32(x_scale) * np.array(weights.scales, np.float32)
        self._require_bias_in_steps_of(sum_scales)

        def read(tensor: Tensor, position: Sequence[Extent]) -> Expr:
            return tensor[position] if tensor is self.bias else codes.centred(tensor, position)

        if self.scale is None and self.zero_point is None:
            return stage(shape, lambda *position: self._sum(read, position, depth, at))
        dtype = self.x.dtype
        result = codes.result_quantization(self.scale, self.zero_point, dtype)
        factors = codes.rescaling(sum_scales, result.scales[0])

        def element(*position: Expr) -> Expr:
            total = cast(self._sum(read, position, depth, at), FLOAT32)
            steps = total * codes.per_channel(factors, FLOAT32, position[-1])
            return codes.round_to_code(steps, result.zero_points[0], dtype)

        return stage(shape, element, result)

    def _require_bias_in_steps_of(self, sum_scales: Array) -> None:
        if self.bias is None:
            return
        require(self.bias.dtype is INT32, "the bias of a quantized x must be int32")
        if stated := self.bias.quantization:
            require(
                not any(stated.zero_points)
                and np.allclose(stated.scales, sum_scales, _BIAS_SCALE_TOLERANCE, atol=0),
                "a quantized bias must have zero point 0, and the scale of x times the weights'",
            )

    def _sum(
        self,
        read: Callable[[Tensor, Sequence[Extent]], Expr],
        position: Sequence[Expr],
        depth: Sequence[Extent],
        at: Positions,
    ) -> Expr:
        def term(*step: Expr) -> Expr:
            in_x, in_weights = at(*position, *step)
            return read(self.x, in_x) * read(self.weights, in_weights)

        bias = None if self.bias is None else read(self.bias, position[-1:])
        return reduce("add", depth, term, initial=bias)
