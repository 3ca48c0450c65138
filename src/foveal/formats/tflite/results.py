"""What TFLite's operators share: quantized results, fused activations and mixed operands."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal, TypeAlias

from foveal.core.dtypes import INT8, UINT8
from foveal.core.errors import UnsupportedError
from foveal.core.quantization import Quantization
from foveal.formats.tflite.reader import Tensor
from foveal.graph.build import apply, with_quantization
from foveal.graph.graph import Value
from foveal.ops.nn import activation, conversion

Activation: TypeAlias = Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
BiasType: TypeAlias = Literal["FLOAT32", "INT32", "INT64"]
"""The type of a quantized layer's bias. FLOAT32 is the schema's way to leave it unsaid."""

LIMITS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def steps_of(out: Tensor) -> dict[str, Any]:
    """The arguments with which an operator gives the quantization of `out`."""
    held = out.quantization
    return {"scale": held.scale, "zero_point": held.zero_point} if held else {}


def activated(x: Value, function: Activation) -> Value:
    return x if function == "NONE" else apply(activation.clip, x, *LIMITS[function])


def real(x: Value) -> Value:
    return apply(conversion.dequantize, x) if x.quantization else x


def coded_as(out: Tensor, x: Value) -> Value:
    """A result that was computed from `real` operands, quantized again if `out` is."""
    if not out.quantization:
        return x
    return apply(conversion.quantize, x, dtype=out.dtype, **steps_of(out))


def scaled(codes: Value) -> Value:
    """Where an operator reads integers as codes, LiteRT takes an absent scale to be zero."""
    if codes.quantization or not codes.dtype.is_integer:
        return codes
    return with_quantization(codes, Quantization.of(0, is_stored=True))


def real_weights(weights: Value) -> Value:
    """Weights for float activations. Quantizing those is only a way to make the file smaller.

    Early converters marked them uint8, but their bytes are signed and symmetric all the same.
    """
    codes = scaled(weights)
    if (held := codes.quantization) and codes.dtype is UINT8:
        signed = apply(conversion.view, with_quantization(codes, None), INT8)
        codes = with_quantization(signed, replace(held, zero_points=(0,) * len(held.scales)))
    return real(codes)


def weights_for(x: Value, weights: Value) -> Value:
    if x.dtype.is_float:
        return real_weights(weights)
    return scaled(weights) if x.quantization else real(weights)


def plain(x: Value) -> Value:
    if x.quantization:
        raise UnsupportedError("its quantized form is not implemented")
    return x
