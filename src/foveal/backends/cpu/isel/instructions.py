"""What the renderers for x86 and for Arm share."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from foveal.backends.cpu.target import Target
from foveal.backends.llvm.instructions import Instructions
from foveal.core.dtypes import INT32
from foveal.core.matrix_instructions import instructions_with
from foveal.ir.arithmetic import join_lanes, splat, split_lanes
from foveal.ir.expr import Expr, Op
from foveal.ir.intrinsics import DOT_PRODUCTS, DotProduct, expand
from foveal.ir.operations import FLOAT, Operation, declare

ROUND_TO_INTEGER = declare(Operation("round_to_integer", (FLOAT,), INT32))
"""The nearest int32 to a float, with ties to even."""


class CpuInstructions(Instructions, ABC):
    """The writer of instructions for a `Target`. Rows of its tables serve both architectures."""

    renderers = Instructions.renderers.new_child()
    legalizers = Instructions.legalizers.new_child()

    def __init__(
        self, define: Callable[[str], str], line: Callable[..., None], target: Target
    ) -> None:
        super().__init__(define, line)
        self.target, self.has_mask_registers = target, target.has_mask_registers

    @abstractmethod
    def rounded_to_integer(self, value: Expr) -> Expr | None:
        """`cast(round(value), INT32)` by `ROUND_TO_INTEGER`, or `None` if that cannot take it."""

    def reinterpreted(self, vectors: Sequence[str], kind: str) -> list[str]:
        """The bits of each typed vector as the LLVM type `kind`, such as words as their bytes."""
        return [f"{kind} {self.define(f'bitcast {vector} to {kind}')}" for vector in vectors]


@functools.cache
def dot_products_of(target: Target, left_bits: int = 8) -> Sequence[DotProduct]:
    """The target's dot products that take left elements of so many bits, best first."""
    rows = [row for row in instructions_with(target.features) if row.left_bits >= left_bits]
    return tuple(dict.fromkeys(DOT_PRODUCTS[row.name] for row in rows if row.is_dot_product))


def byte_product_of(target: Target) -> DotProduct | None:
    """The dot product of four bytes, where that is one instruction."""
    best = dot_products_of(target)[0]
    return best if best.width == 4 and (target.is_x86 or "dotprod" in target.features) else None


def a_register_at_a_time(node: Op, lanes: int) -> Expr | None:
    """The operation in pieces of so many lanes, or `None` if it is no wider than that."""
    if node.lanes <= lanes:
        return None
    operands = (split_lanes(splat(arg, node.lanes), lanes) for arg in node.args)
    return join_lanes([Op(node.name, args, node.dtype) for args in zip(*operands, strict=True)])


@CpuInstructions.legalizes(*DOT_PRODUCTS)
def _legal_dot_product(out: CpuInstructions, node: Op) -> Expr | None:
    if node.lanes > (widest := out.target.lanes(INT32)):
        return a_register_at_a_time(node, widest)
    dot = DOT_PRODUCTS[node.name]
    is_native = node.lanes in (4, 8, 16) and dot in dot_products_of(out.target, dot.left_bits)
    return None if is_native else expand(node)
