"""x86's instructions for the IR's own operations. Those that a peephole makes are beside it."""

from __future__ import annotations

from foveal.backends.cpu.isel.instructions import (
    ROUND_TO_INTEGER,
    CpuInstructions,
    a_register_at_a_time,
)
from foveal.backends.llvm.instructions import suffix_of, type_of, typed
from foveal.backends.lowering.rewrites.float16 import FROM_HALF, TO_HALF
from foveal.core.dtypes import INT16, INT32, UINT8
from foveal.ir.bit_fields import in_every_field
from foveal.ir.expr import Expr, Op
from foveal.ir.intrinsics import DOT_S16_S16, DOT_U4_S8, DOT_U8_S8, expand, expand_extreme
from foveal.ir.operations import Operation, declare
from foveal.ir.traverse import is_op

_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
"""The intrinsic's name, by the lanes of its result."""


class X86Instructions(CpuInstructions):
    """The writer of instructions for x86-64."""

    renderers = CpuInstructions.renderers.new_child()
    legalizers = CpuInstructions.legalizers.new_child()

    def rounded_to_integer(self, value: Expr) -> Expr:
        return Op(ROUND_TO_INTEGER, (value,), INT32)


@X86Instructions.legalizes("min", "max")
def _legal_extreme(out: X86Instructions, node: Op) -> Expr | None:
    """Expands those of floats, since x86's own drop a NaN in their first operand."""
    return expand_extreme(node) if node.dtype.is_float else None


@X86Instructions.legalizes(FROM_HALF, TO_HALF)
def _legal_half_conversion(out: X86Instructions, node: Op) -> Expr | None:
    return None if "f16c" in out.target.features else expand(node)


@X86Instructions.renders(ROUND_TO_INTEGER)
def _cvtps2dq(out: X86Instructions, node: Op, operands: list[str]) -> str:
    name = f"lrint.{suffix_of(INT32, node.lanes)}.{suffix_of(node.args[0].dtype, node.lanes)}"
    return out.intrinsic(name, type_of(INT32, node.lanes), typed(node, operands))


@X86Instructions.renders(DOT_U8_S8.name)
def _vpdpbusd(out: X86Instructions, node: Op, operands: list[str]) -> str:
    left, right, addend = typed(node, operands)
    name = f"x86.avx512.vpdpbusd.{32 * node.lanes}"
    return out.intrinsic(name, type_of(INT32, node.lanes), [addend, left, right])


@X86Instructions.renders(DOT_S16_S16.name)
def _pmaddwd(out: X86Instructions, node: Op, operands: list[str]) -> str:
    *words, addend = typed(node, operands)
    pair = out.reinterpreted(words, type_of(INT16, 2 * node.lanes))
    products = out.intrinsic(f"x86.{_PMADDWD[node.lanes]}", type_of(INT32, node.lanes), pair)
    return out.define(f"add {addend}, {products}")


MULTIPLY_BYTE_PAIRS = declare(Operation("multiply_byte_pairs", (INT32, INT32), INT32))
"""The products of one word's unsigned bytes and another's signed ones, added in pairs.

The two sums saturate, and are the two halves of the resulting word.
"""


_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
"""The intrinsic's name, by the lanes of its result."""

_ADD_PAIRS = declare(Operation("add_pairs", (INT32, INT32), INT32))
"""The sums of the two int16 in one word and the two in another."""


@X86Instructions.legalizes(DOT_U4_S8.name)
def _legal_nibble_products(out: X86Instructions, node: Op) -> Expr | None:
    """Sums two dot products at a time in 16 bits, which products of nibbles cannot fill."""
    if node.lanes not in _PMADDUBSW:
        return expand(node)
    left, right, addend = node.args
    pairs = Op(MULTIPLY_BYTE_PAIRS, (left, right), INT32)
    if is_op(addend, DOT_U4_S8.name):
        left, right, addend = addend.args
        pairs = Op(_ADD_PAIRS, (pairs, Op(MULTIPLY_BYTE_PAIRS, (left, right), INT32)), INT32)
    return DOT_S16_S16(pairs, in_every_field(1, INT16.bits), addend)


@X86Instructions.renders(_ADD_PAIRS)
def _paddw(out: X86Instructions, node: Op, operands: list[str]) -> str:
    halves = type_of(INT16, 2 * node.lanes)
    first, second = out.reinterpreted(typed(node, operands), halves)
    sums = out.define(f"add {first}, {second.split()[-1]}")
    return out.define(f"bitcast {halves} {sums} to {type_of(INT32, node.lanes)}")


@X86Instructions.legalizes(MULTIPLY_BYTE_PAIRS)
def _legal_byte_pairs(out: X86Instructions, node: Op) -> Expr | None:
    return a_register_at_a_time(node, out.target.lanes(INT32))


@X86Instructions.renders(MULTIPLY_BYTE_PAIRS)
def _vpmaddubsw(out: X86Instructions, node: Op, operands: list[str]) -> str:
    pair = out.reinterpreted(typed(node, operands), type_of(UINT8, 4 * node.lanes))
    sums = type_of(INT16, 2 * node.lanes)
    products = out.intrinsic(f"x86.{_PMADDUBSW[node.lanes]}", sums, pair)
    return out.define(f"bitcast {sums} {products} to {type_of(INT32, node.lanes)}")
