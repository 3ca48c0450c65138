"""Tensors of 4-bit codes, which both formats store two to a byte, the first in the low bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from foveal.core.errors import ModelError
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.ops.nn import movement, storage
from foveal.ops.spans import Span

CODE_BITS = 4


def packed_bytes(shape: Sequence[int]) -> int:
    """The size of a tensor of 4-bit codes."""
    return (math.prod(shape) + 1) // 2


def four_bit_codes(stored: bytes | memoryview, shape: Sequence[int], *, is_signed: bool) -> Value:
    """A constant of int8 or uint8 codes, which stay in `stored` until something needs them."""
    if len(stored) != packed_bytes(shape):
        raise ModelError(f"{len(stored)} bytes are not 4-bit codes of shape {list(shape)}")
    packed = np.frombuffer(stored, np.uint8)
    if shape and shape[-1] % 2 == 0:
        rows = constant(packed.reshape(*shape[:-1], shape[-1] // 2))
        return apply(storage.unpack, rows, CODE_BITS, is_signed=is_signed)
    codes = apply(storage.unpack, constant(packed), CODE_BITS, is_signed=is_signed)
    return apply(movement.reshape, leading(codes, math.prod(shape)), tuple(shape))


def leading(x: Value, count: int) -> Value:
    """The first elements along the last axis, without those that fill up a byte or block."""
    if x.shape[-1] == count:
        return x
    return apply(movement.strided_slice, x, [Span(0, n, 1) for n in (*x.shape[:-1], count)])


def has_four_bits(codes: Value) -> bool:
    """Whether a constant's bytes stand for codes of 4 bits."""
    while codes.is_constant and (node := codes.producer):
        if node.operator is storage.unpack:
            return True
        if len(node.inputs) != 1:
            break
        (codes,) = node.inputs
    return False
