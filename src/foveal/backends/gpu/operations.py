"""Operations that a GPU does in one instruction or two, and that every dialect must render."""

from __future__ import annotations

from foveal.core.dtypes import FLOAT32
from foveal.ir.expr import Expr, Op
from foveal.ir.operations import FLOAT, Operation, declare

MAX_NUMBER = declare(Operation("max_number", (FLOAT, FLOAT), FLOAT))
ROUGH_EXP = declare(Operation("rough_exp", (FLOAT32,), FLOAT32))


def max_number(left: Expr, right: Expr) -> Expr:
    """The greater operand. Unlike `maximum`, it passes over a NaN."""
    return Op(MAX_NUMBER, (left, right), left.dtype)


def rough_exp(x: Expr) -> Expr:
    """The device's own `exp`, for results that are rounded to float16."""
    return Op(ROUGH_EXP, (x,), FLOAT32)
