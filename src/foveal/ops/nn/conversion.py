"""Changes of element type and of quantization."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from foveal.core.dtypes import FLOAT32, INT32, INT64, DType, DTypeLike, as_dtype, working_float
from foveal.core.quantization import Quantization
from foveal.ir.arithmetic import cast, clamp, is_nan, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, stage
from foveal.ops import codes
from foveal.ops.arguments import require
from foveal.ops.definition import pointwise_operator
from foveal.ops.indexing import pointwise


@pointwise_operator
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Converts as NumPy does: floats are truncated and integers wrap. NaN becomes zero.

    Of a quantized tensor it converts the codes.
    """
    target = as_dtype(dtype)
    if x.dtype.is_float and target.is_integer:
        return pointwise(lambda value: _truncate(value, target), x)
    return pointwise(lambda value: cast(value, target), x)


def _truncate(value: Expr, target: DType) -> Expr:
    """Processors disagree on floats that no integer holds, so those are clamped first."""
    value = cast(value, working_float(value.dtype))
    via = INT32 if INT32.holds(*target.limits) else INT64 if target.bits < 64 else target
    float_type = value.dtype.numpy.type
    largest = float(np.nextafter(float_type(via.limits[1] + 1), float_type(0)))
    return cast(cast(clamp(select(is_nan(value), 0, value), via.limits[0], largest), via), target)


@pointwise_operator
def reinterpret(x: Tensor, quantization: Quantization | None) -> Tensor:
    """The same integers, as codes of another quantization or of none."""
    fitted = quantization and quantization.fitted(x.dtype, x.shape)
    return pointwise(lambda code: code, x, quantization=fitted)


@pointwise_operator
def quantize(
    x: Tensor,
    scale: npt.ArrayLike,
    zero_point: npt.ArrayLike = 0,
    dtype: DTypeLike = "int8",
    *,
    axis: int = 0,
) -> Tensor:
    """`round(x / scale) + zero_point`, half to even, saturated. Codes are requantized.

    Vectors of scales and zero points run along `axis`.
    """
    target = as_dtype(dtype)
    codes.require_code_type(target)
    result = Quantization.of(scale, zero_point, axis).fitted(target, x.shape)
    same_steps = x.quantization and (x.quantization.scales, x.quantization.axis) == (
        result.scales,
        result.axis,
    )

    def element(*position: Expr) -> Expr:
        step, offset = codes.parameters_at(result, position)
        if same_steps and x.dtype.bits <= 16:
            return cast(clamp(codes.centred(x, position) + offset, *target.limits), target)
        return codes.encode(cast(codes.real_at(x, position), FLOAT32), step, offset, target)

    return stage(x.shape, element, result)


@pointwise_operator
def dequantize(x: Tensor) -> Tensor:
    """`(x - zero_point) * scale`, in float32."""
    require(x.quantization, "x must be quantized")
    return codes.real(x)
