"""Arithmetic, comparisons, logic and activations."""

from __future__ import annotations

import functools
from typing import Any

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.common import (
    LIMITS,
    FusedActivation,
    activated,
    coded_as,
    plain,
    quantization_of,
    real,
)
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import activation, elementwise, transcendental

converts = Converters()


def _activation(operator: AnyOperator, *attributes: Any) -> Build:
    """The converter of a function of one tensor, whose result is quantized as `out` is."""
    return lambda x, *, out: apply(operator, x, *attributes, **quantization_of(out))


def _arithmetic(operator: AnyOperator) -> Build:
    """The converter of a binary operator that takes codes, and may have a fused activation."""

    def convert(
        a: Value,
        b: Value,
        *,
        out: TfliteTensor,
        fused_activation_function: FusedActivation = "NONE",
        pot_scale_int16: bool = True,
    ) -> Value:
        # `pot_scale_int16` only picks a faster kernel of LiteRT's, for scales that allow it.
        return activated(apply(operator, a, b, **quantization_of(out)), fused_activation_function)

    return convert


def _unquantized(operator: AnyOperator) -> Build:
    """The converter of a binary operator that refuses quantized operands."""
    return lambda a, b: apply(operator, plain(a), plain(b))


def _on_reals(operator: AnyOperator) -> Build:
    """The converter of a binary operator that works on dequantized operands."""
    return lambda a, b, *, out: coded_as(out, apply(operator, real(a), real(b)))


def _comparison(operator: AnyOperator) -> Build:
    return lambda a, b: apply(operator, real(a), real(b))


converts.add({name: _activation(activation.clip, *limits) for name, limits in LIMITS.items()})
converts.add(
    {
        "ABS": _activation(activation.abs),
        "ADD": _arithmetic(elementwise.add),
        "ADD_N": lambda x, *others: functools.reduce(_unquantized(elementwise.add), others, x),
        "ATAN2": _unquantized(transcendental.atan2),
        "BITWISE_XOR": _unquantized(elementwise.bitwise_xor),
        "CEIL": _activation(activation.ceil),
        "COS": _activation(transcendental.cos),
        "ELU": _activation(activation.elu),
        "EQUAL": _comparison(elementwise.equal),
        "EXP": _activation(activation.exp),
        "FLOOR": _activation(activation.floor),
        "FLOOR_DIV": _on_reals(elementwise.floor_divide),
        "FLOOR_MOD": _on_reals(elementwise.remainder),
        "GREATER": lambda a, b: apply(elementwise.less, real(b), real(a)),
        "GREATER_EQUAL": lambda a, b: apply(elementwise.less_equal, real(b), real(a)),
        "HARD_SWISH": _activation(activation.hard_swish),
        "LESS": _comparison(elementwise.less),
        "LESS_EQUAL": _comparison(elementwise.less_equal),
        "LOG": _activation(activation.log),
        "LOGICAL_AND": _unquantized(elementwise.bitwise_and),
        "LOGICAL_NOT": lambda x: apply(elementwise.bitwise_not, x),
        "LOGICAL_OR": _unquantized(elementwise.bitwise_or),
        "LOGISTIC": _activation(activation.sigmoid),
        "MAXIMUM": _arithmetic(elementwise.maximum),
        "MINIMUM": _arithmetic(elementwise.minimum),
        "MUL": _arithmetic(elementwise.multiply),
        "NEG": lambda x, *, out: coded_as(out, apply(elementwise.negative, real(x))),
        "NOT_EQUAL": _comparison(elementwise.not_equal),
        "POW": _on_reals(elementwise.power),
        "RIGHT_SHIFT": _unquantized(elementwise.right_shift),
        "ROUND": _activation(activation.round),
        "RSQRT": _activation(activation.rsqrt),
        "SIGN": _activation(activation.sign),
        "SIN": _activation(transcendental.sin),
        "SQRT": _activation(activation.sqrt),
        "SQUARE": _activation(activation.square),
        "SQUARED_DIFFERENCE": _arithmetic(elementwise.squared_difference),
        "SUB": _arithmetic(elementwise.subtract),
        "TANH": _activation(activation.tanh),
    }
)


@converts("DIV")
def div(
    a: Value, b: Value, *, out: TfliteTensor, fused_activation_function: FusedActivation = "NONE"
) -> Value:
    if a.quantization:
        return activated(
            apply(elementwise.divide, a, b, **quantization_of(out)), fused_activation_function
        )
    return activated(idioms.divide(a, b), fused_activation_function)


@converts("GELU")
def gelu(x: Value, *, out: TfliteTensor, approximate: bool = False) -> Value:
    return apply(activation.gelu, x, approximate=approximate, **quantization_of(out))


@converts("LEAKY_RELU")
def leaky_relu(x: Value, *, out: TfliteTensor, alpha: float = 0.0) -> Value:
    return apply(activation.leaky_relu, x, alpha, **quantization_of(out))


@converts("SELECT_V2")
def select_v2(condition: Value, a: Value, b: Value) -> Value:
    """`a` or `b` by a condition that broadcasts. Codes are copied, whatever their scales."""
    return apply(elementwise.where, condition, a, idioms.with_quantization(b, a.quantization))


@converts("SELECT")
def select(condition: Value, a: Value, b: Value) -> Value:
    """As `select_v2`, but a vector of conditions chooses along the first axis, not the last."""
    return select_v2(idioms.unsqueeze(condition, range(condition.rank, a.rank)), a, b)


@converts("PRELU")
def prelu(x: Value, slope: Value, *, out: TfliteTensor) -> Value:
    return apply(
        elementwise.prelu, x, slope if x.quantization else real(slope), **quantization_of(out)
    )
