"""Arithmetic, comparisons, logic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal

from foveal.core.dtypes import FLOAT64
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply, as_value
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import activation, elementwise, transcendental

converts = Converters()


def _unary(operator: AnyOperator) -> Callable[[Value], Value]:
    return lambda x: apply(operator, x)


def _binary(operator: AnyOperator) -> Callable[[Value, Value], Value]:
    def convert(a: Value, b: Value) -> Value:
        require(a.dtype is b.dtype, f"the operands must have one type, not {a.dtype} and {b.dtype}")
        return apply(operator, a, b)

    return convert


def _variadic(operator: AnyOperator) -> Callable[..., Value]:
    return lambda first, *others: functools.reduce(_binary(operator), others, first)


_sum = _variadic(elementwise.add)

converts.add(
    {
        "Abs": _unary(activation.abs),
        "Add": _binary(elementwise.add),
        "And": _binary(elementwise.bitwise_and),
        "BitwiseAnd": _binary(elementwise.bitwise_and),
        "BitwiseNot": _unary(elementwise.bitwise_not),
        "BitwiseOr": _binary(elementwise.bitwise_or),
        "BitwiseXor": _binary(elementwise.bitwise_xor),
        "Ceil": _unary(activation.ceil),
        "Div": idioms.divide,
        "Elu": lambda x, *, alpha=1.0: apply(activation.elu, x, alpha),
        "Equal": _binary(elementwise.equal),
        "Exp": _unary(activation.exp),
        "Floor": _unary(activation.floor),
        "Greater": lambda a, b: apply(elementwise.less, b, a),
        "GreaterOrEqual": lambda a, b: apply(elementwise.less_equal, b, a),
        "HardSwish": _unary(activation.hard_swish),
        "IsNaN": lambda x: apply(elementwise.not_equal, x, x),
        "LeakyRelu": lambda x, *, alpha=0.01: apply(activation.leaky_relu, x, alpha),
        "Less": _binary(elementwise.less),
        "LessOrEqual": _binary(elementwise.less_equal),
        "Log": _unary(activation.log),
        "Max": _variadic(elementwise.maximum),
        "Mean": lambda x, *others: apply(elementwise.divide, _sum(x, *others), 1 + len(others)),
        "Min": _variadic(elementwise.minimum),
        "Mul": _binary(elementwise.multiply),
        "Neg": _unary(elementwise.negative),
        "Not": _unary(elementwise.bitwise_not),
        "Or": _binary(elementwise.bitwise_or),
        "PRelu": _binary(elementwise.prelu),
        "Reciprocal": lambda x: apply(elementwise.divide, 1, x),
        "Relu": _unary(activation.relu),
        "Round": _unary(activation.round),
        "Sigmoid": _unary(activation.sigmoid),
        "Sign": _unary(activation.sign),
        "Softplus": _unary(activation.softplus),
        "Sqrt": _unary(activation.sqrt),
        "Sub": _binary(elementwise.subtract),
        "Sum": _sum,
        "Tanh": _unary(activation.tanh),
        "Where": lambda condition, a, b: apply(elementwise.where, condition, a, b),
        "Xor": _binary(elementwise.bitwise_xor),
    }
)
converts.add(
    {
        "Acos": _unary(transcendental.acos),
        "Acosh": _unary(transcendental.acosh),
        "Asin": _unary(transcendental.asin),
        "Asinh": _unary(transcendental.asinh),
        "Atan": _unary(transcendental.atan),
        "Atanh": _unary(transcendental.atanh),
        "Cos": _unary(transcendental.cos),
        "Cosh": _unary(transcendental.cosh),
        "Erf": _unary(transcendental.erf),
        "Expm1": _unary(transcendental.expm1),
        "Log1p": _unary(transcendental.log1p),
        "Sin": _unary(transcendental.sin),
        "Sinh": _unary(transcendental.sinh),
        "Tan": _unary(transcendental.tan),
    }
)


@converts("BitShift")
def bit_shift(a: Value, b: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return apply(elementwise.left_shift if direction == "LEFT" else elementwise.right_shift, a, b)


@converts("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    if x.dtype.is_float and all(each.is_constant for each in (min, max) if isinstance(each, Value)):
        low, high = (
            None if each is None else idioms.scalar("a limit", each) for each in (min, max)
        )
        return apply(activation.clip, x, low, high)
    for operator, limit in ((elementwise.maximum, min), (elementwise.minimum, max)):
        if limit is not None:
            is_single = isinstance(limit, Value) and limit.shape == (1,)
            x = apply(operator, x, idioms.reshape(as_value(limit), ()) if is_single else limit)
    return x


@converts("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return apply(activation.gelu, x, approximate=approximate == "tanh")


@converts("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return apply(activation.hard_sigmoid, x, alpha, beta)


@converts("Mod")
def mod(a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    return apply(elementwise.fmod if fmod else elementwise.remainder, a, b)


@converts("Pow")
def power(base: Value, exponent: Value) -> Value:
    """The result has the type of `base`. If that is an integer, float32 would round it."""
    is_mixed = base.dtype.is_integer and exponent.dtype.is_float
    wide = idioms.as_type(base, FLOAT64) if is_mixed else base
    return idioms.as_type(apply(elementwise.power, wide, exponent), base.dtype)


@converts("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    below, above = Traced(x) == -math.inf, Traced(x) == math.inf
    return (below & bool(detect_negative) | above & bool(detect_positive)).value


@converts("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    curve = Traced(apply(transcendental.expm1, Traced(x) / alpha)) * alpha
    return apply(elementwise.where, Traced(x) > 0, x, curve)


@converts("Selu")
def selu(x: Value, *, alpha: float = 1.6732631921768, gamma: float = 1.0507010221481) -> Value:
    return apply(elementwise.multiply, apply(activation.elu, x, alpha), gamma)


@converts("Mish")
def mish(x: Value) -> Value:
    return apply(elementwise.multiply, x, apply(activation.tanh, apply(activation.softplus, x)))


@converts("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return apply(elementwise.multiply, x, apply(activation.sigmoid, Traced(x) * alpha))


@converts("Softsign")
def softsign(x: Value) -> Value:
    return apply(elementwise.divide, x, Traced(apply(activation.abs, x)) + 1)


@converts("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    value = Traced(x)
    lowered = apply(elementwise.where, value > lambd, value - bias, 0)
    return idioms.as_type(apply(elementwise.where, value < -lambd, value + bias, lowered), x.dtype)


@converts("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return apply(elementwise.where, Traced(x) > alpha, x, 0)
