"""Casts and quantization."""

from __future__ import annotations

from foveal.core.dtypes import FLOAT32
from foveal.core.errors import InputError, UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.tflite.common import real, scaled
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.nn import conversion

converts = Converters()


@converts("CAST")
def cast(x: Value, *, out: TfliteTensor, in_data_type: int = 0, out_data_type: int = 0) -> Value:
    """`x` in the type of `out`. The options only repeat the tensors' types, if they are set."""
    if x.dtype.is_float and out.dtype.is_integer:
        return apply(conversion.saturate, x, out.dtype)
    return idioms.as_type(x, out.dtype)


@converts("BITCAST")
def bitcast(x: Value, *, out: TfliteTensor) -> Value:
    if x.dtype.size != out.dtype.size:
        raise UnsupportedError("types of different sizes are not implemented")
    return apply(conversion.view, x, out.dtype)


@converts("QUANTIZE")
def quantize(x: Value, *, out: TfliteTensor) -> Value:
    if (held := out.quantization) is None:
        raise InputError("its output has no scale")
    return apply(
        conversion.quantize, x, held.scale, held.zero_point, out.dtype, axis=held.axis or 0
    )


@converts("DEQUANTIZE")
def dequantize(x: Value) -> Value:
    """Codes as float32, or float16 weights widened. Their readers then compute in floats."""
    return apply(conversion.astype, x, FLOAT32) if x.dtype.is_float else real(scaled(x))


@converts("DENSIFY")
def densify(x: Value) -> Value:
    """The identity, since the reader has already expanded every sparse tensor."""
    return x
