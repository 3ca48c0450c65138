"""Definitions of the GPUs' rows of `MATRIX_INSTRUCTIONS`, which go beyond OpenCL C 1.2.

Each is a function in a program's prelude. `probes.py` finds out which of them work on a device.
"""

from __future__ import annotations

from dataclasses import dataclass

from foveal.core.dtypes import FLOAT16, INT8, DType
from foveal.core.matrix_instructions import (
    DP4A,
    KHRONOS_DOT,
    MALI_DOT,
    MATRIX_INSTRUCTIONS,
    MMA_SYNC,
    NVIDIA,
    MatrixInstruction,
)


@dataclass(frozen=True)
class Instruction:
    """One vendor's way to define an optional instruction as an OpenCL C function.

    Its `repr` goes into the names of saved programs.
    """

    name: str
    """The function that kernels call. Several instructions may be ways to define the same one."""
    extension: str
    """The extension that a device must list before it is asked to prove the instruction."""
    definition: str
    is_inline_ptx: bool = False

    @property
    def descriptor(self) -> MatrixInstruction:
        """The instruction as templates know it: any row with its name, since those agree."""
        return next(row for row in MATRIX_INSTRUCTIONS if row.name == self.name)


def _dot(row: MatrixInstruction, body: str, pragma: str = "") -> Instruction:
    definition = f"{pragma}int {row.name}(int a, int b, int c) {{ {body} }}"
    return Instruction(row.name, row.feature, definition, row.feature == NVIDIA)


DOT_PRODUCTS = (
    _dot(KHRONOS_DOT, f"return c + {KHRONOS_DOT.mnemonic}(as_uint(a), as_uint(b));"),
    _dot(
        MALI_DOT,
        f"return c + {MALI_DOT.mnemonic}(as_char4(a), as_char4(b));",
        f"#pragma OPENCL EXTENSION {MALI_DOT.feature} : enable\n",
    ),
    _dot(DP4A, f'asm("{DP4A.mnemonic} %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); return c;'),
)
"""The definitions of the dot product of signed bytes, in order of preference."""


def _matrix_product(operands: DType, types: str, total: str, kind: str) -> Instruction:
    """`mma.sync` in inline PTX. `total` is the sums' C type, and `kind` their register class."""
    row = MMA_SYNC[operands]
    totals = ", ".join(f'"+{kind}"(c{n})' for n in range(4))
    definition = f"""{total}4 {row.name}(int4 a, int2 b, {total}4 c) {{
  {total} c0 = c.x, c1 = c.y, c2 = c.z, c3 = c.w;
  asm volatile("{row.mnemonic}.row.col.{types} "
      "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : {totals}
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return ({total}4)(c0, c1, c2, c3);
}}"""
    return Instruction(row.name, row.feature, definition, is_inline_ptx=True)


MATRIX_PRODUCTS = {
    FLOAT16: _matrix_product(FLOAT16, "f32.f16.f16.f32", "float", "f"),
    INT8: _matrix_product(INT8, "s32.s8.s8.s32", "int", "r"),
}
"""The definitions of the matrix instructions, by the type of their operands."""
