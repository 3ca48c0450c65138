"""Vectors of narrow elements, as the 32-bit words that a GPU's registers hold."""

from __future__ import annotations

from foveal.backends.lowering.gemm.products import split_constant, top_bits
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.backends.lowering.loops.vectors import first_offset
from foveal.core.dtypes import INT8, INT32, UINT8
from foveal.ir.arithmetic import const, select, splat
from foveal.ir.expr import Cast, Const, Expr, Load, Op, Packed
from foveal.ir.index import is_multiple
from foveal.ir.tensor import load


def as_words(elements: Expr) -> Expr:
    """What is merely loaded, or chosen as a whole, is never taken apart."""
    dtype = elements.dtype
    width = INT32.size // dtype.size
    match elements:
        case Const():
            word = dtype.numpy.type(elements.value).repeat(width).view(INT32.numpy)
            return const(word[0], INT32)
        case Load() if elements.lanes > 1:
            first = first_offset(elements)
            if first is not None and is_multiple(first, width):
                words = lane_numbers(elements.lanes // width) * width
                return load(elements.tensor, (first + words,), INT32)
        case Op(name="select") if elements.args[0].lanes == 1:
            return select(elements.args[0], *map(as_words, elements.args[1:]))
        case Cast() if dtype is INT8:
            codes, constant = split_constant(elements.args[0])
            if codes.dtype is UINT8 and constant == INT8.limits[0]:
                return as_words(codes) ^ top_bits(INT8)
    return Packed(splat(elements, max(elements.lanes, width)), width, INT32)
