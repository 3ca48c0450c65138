"""What TFLite's operators share: quantized results, fused activations and mixed operands."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal, TypeAlias

from foveal.core.dtypes import INT8, UINT8
from foveal.core.errors import UnsupportedError
from foveal.core.quantization import Quantization
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply, with_quantization
from foveal.graph.graph import Value
from foveal.ops.nn import activation, conversion

FusedActivation: TypeAlias = Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
BiasType: TypeAlias = Literal["FLOAT32", "INT32", "INT64"]
"""The type of a quantized layer's bias. FLOAT32 is the schema's way to leave it unsaid."""

LIMITS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def quantization_of(out: TfliteTensor) -> dict[str, Any]:
    """The arguments with which an operator gives the quantization of `out`."""
    held = out.quantization
    return {"scale": held.scale, "zero_point": held.zero_point} if held else {}


def activated(x: Value, function: FusedActivation) -> Value:
    """`x` through an operator's fused activation."""
    return x if function == "NONE" else apply(activation.clip, x, *LIMITS[function])


def real(x: Value) -> Value:
    """`x` dequantized, if it is quantized."""
    return apply(conversion.dequantize, x) if x.quantization else x


def coded_as(out: TfliteTensor, x: Value) -> Value:
    """A result that was computed from `real` operands, quantized again if `out` is."""
    if not out.quantization:
        return x
    return apply(conversion.quantize, x, dtype=out.dtype, **quantization_of(out))


def scaled(codes: Value) -> Value:
    """Integers as codes. Where they have no scale it is zero, as in LiteRT."""
    if codes.quantization or not codes.dtype.is_integer:
        return codes
    return with_quantization(codes, Quantization.of(0, is_stored=True))


def uniform(quantization: Quantization | None) -> Quantization:
    """A quantization with one scale for its whole tensor. Any other, or none, is refused."""
    if quantization is None or quantization.axis is not None:
        raise UnsupportedError("in integers it needs one scale for each tensor")
    return quantization


def real_weights(weights: Value) -> Value:
    """Weights as floats, for float activations."""
    return real(signed_weights(weights))


def signed_weights(weights: Value) -> Value:
    """The weights of a layer with float activations, as codes if they are integers.

    Early converters marked them uint8, but their bytes are signed and symmetric all the same.
    """
    codes = scaled(weights)
    if (held := codes.quantization) and codes.dtype is UINT8:
        signed = apply(conversion.view, with_quantization(codes, None), INT8)
        codes = with_quantization(signed, replace(held, zero_points=(0,) * len(held.scales)))
    return codes


def weights_for(x: Value, weights: Value) -> Value:
    """The weights in the form that suits `x`: codes if it is quantized, and otherwise not."""
    if x.dtype.is_float:
        return real_weights(weights)
    return scaled(weights) if x.quantization else real(weights)


def plain(x: Value) -> Value:
    """`x`, which is refused if it is quantized."""
    if x.quantization:
        raise UnsupportedError("its quantized form is not implemented")
    return x
