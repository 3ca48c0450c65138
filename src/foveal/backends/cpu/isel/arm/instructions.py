"""NEON's instructions for the IR's own operations."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.isel.instructions import ROUND_TO_INTEGER, CpuInstructions
from foveal.backends.llvm.instructions import lane_list, typed
from foveal.core.dtypes import FLOAT32, INT32
from foveal.ir.arithmetic import join_lanes, split_lanes
from foveal.ir.expr import Expr, Op
from foveal.ir.intrinsics import DOT_S8_S8


class ArmInstructions(CpuInstructions):
    """The writer of instructions for AArch64."""

    renderers = CpuInstructions.renderers.new_child()
    legalizers = CpuInstructions.legalizers.new_child()

    def rounded_to_integer(self, value: Expr) -> Expr | None:
        lanes = self.target.lanes(FLOAT32)  # The instruction takes exactly one register.
        if value.dtype is not FLOAT32 or value.lanes % lanes:
            return None
        registers = split_lanes(value, lanes)
        return join_lanes([Op(ROUND_TO_INTEGER, (each,), INT32) for each in registers])


@ArmInstructions.renders(ROUND_TO_INTEGER)
def _fcvtns(out: ArmInstructions, node: Op, operands: list[str]) -> str:
    return out.intrinsic("aarch64.neon.fcvtns.v4i32.v4f32", "<4 x i32>", typed(node, operands))


@ArmInstructions.renders(DOT_S8_S8.name)
def _sdot(out: ArmInstructions, node: Op, operands: list[str]) -> str:
    *words, addend = typed(node, operands)
    pair = out.reinterpreted(words, "<16 x i8>")
    if "dotprod" in out.target.features:
        return out.intrinsic("aarch64.neon.sdot.v4i32.v16i8", "<4 x i32>", [addend, *pair])
    return _widening_dot_product(out, pair, addend)


def _widening_dot_product(out: ArmInstructions, pair: Sequence[str], addend: str) -> str:
    """`sdot` from two `smull` and two `sadalp`. No sum is kept in 16 bits, so none overflows.

    Each operand is first rearranged so that either half holds two bytes of every word.
    """
    picks = [4 * word + half + byte for half in (0, 2) for word in range(4) for byte in (0, 1)]
    order = f"<16 x i8> {lane_list('i8', picks)}"
    # LLVM would split a plain shuffle into its halves, which takes twice the registers.
    both = [out.intrinsic("aarch64.neon.tbl1.v16i8", "<16 x i8>", [v, order]) for v in pair]
    for half in (range(8), range(8, 16)):
        halves = [f"<8 x i8> {out.pick('i8', 16, v, 'poison', half)}" for v in both]
        products = out.intrinsic("aarch64.neon.smull.v8i16", "<8 x i16>", halves)
        sums = out.intrinsic(
            "aarch64.neon.saddlp.v4i32.v8i16", "<4 x i32>", [f"<8 x i16> {products}"]
        )
        total = out.define(f"add {addend}, {sums}")
        addend = f"<4 x i32> {total}"
    return total
