"""Arithmetic, comparisons, logic and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import activation, elementwise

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
        "Ceil": idioms.ceil,
        "Div": idioms.divide,
        "Elu": lambda x, *, alpha=1.0: apply(activation.elu, x, alpha),
        "Equal": _binary(elementwise.equal),
        "Exp": _unary(activation.exp),
        "Floor": _unary(activation.floor),
        "Greater": lambda a, b: apply(elementwise.less, b, a),
        "GreaterOrEqual": lambda a, b: apply(elementwise.less_equal, b, a),
        "HardSwish": _unary(activation.hard_swish),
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
        "Pow": lambda a, b: idioms.as_type(apply(elementwise.power, a, b), a.dtype),
        "PRelu": idioms.prelu,
        "Reciprocal": lambda x: apply(elementwise.divide, 1, x),
        "Relu": _unary(activation.relu),
        "Sigmoid": _unary(activation.sigmoid),
        "Softplus": _unary(activation.softplus),
        "Sqrt": _unary(activation.sqrt),
        "Sub": _binary(elementwise.subtract),
        "Sum": _sum,
        "Tanh": _unary(activation.tanh),
        "Where": lambda condition, a, b: apply(elementwise.where, condition, a, b),
        "Xor": _binary(elementwise.bitwise_xor),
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
    raised = x if min is None else apply(elementwise.maximum, x, min)
    return raised if max is None else apply(elementwise.minimum, raised, max)


@converts("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return apply(activation.gelu, x, approximate=approximate == "tanh")


@converts("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return apply(activation.hard_sigmoid, x, alpha, beta)


@converts("Mod")
def mod(a: Value, b: Value, *, fmod: Literal[0] = 0) -> Value:
    return apply(elementwise.remainder, a, b)
