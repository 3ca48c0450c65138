"""Definitions of the instructions of `gpu/instructions.py`, which go beyond OpenCL C 1.2.

Each is a function in a program's prelude. `probes.py` finds out which of them work on a device.
"""

from __future__ import annotations

from dataclasses import dataclass

from foveal.backends.gpu.instructions import MATRIX_INSTRUCTIONS, InstructionDescriptor
from foveal.core.dtypes import FLOAT16, INT8, DType
from foveal.ir.intrinsics import DOT_S8_S8

_DESCRIPTORS: dict[str, InstructionDescriptor] = {
    DOT_S8_S8.name: DOT_S8_S8,
    **{each.name: each for each in MATRIX_INSTRUCTIONS.values()},
}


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
    def descriptor(self) -> InstructionDescriptor:
        """The instruction as templates know it."""
        return _DESCRIPTORS[self.name]


_NVIDIA = "cl_nv_device_attribute_query"
_ARM_DOT = "cl_arm_integer_dot_product_int8"


def _dot(extension: str, body: str, pragma: str = "") -> Instruction:
    definition = f"{pragma}int {DOT_S8_S8.name}(int a, int b, int c) {{ {body} }}"
    return Instruction(DOT_S8_S8.name, extension, definition, extension == _NVIDIA)


DOT_PRODUCTS = (
    _dot("cl_khr_integer_dot_product", "return c + dot_4x8packed_ss_int(as_uint(a), as_uint(b));"),
    _dot(
        _ARM_DOT,
        "return c + arm_dot(as_char4(a), as_char4(b));",
        f"#pragma OPENCL EXTENSION {_ARM_DOT} : enable\n",
    ),
    _dot(_NVIDIA, 'asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); return c;'),
)
"""The definitions of the dot product of signed bytes, in order of preference."""


def _matrix_product(operands: DType, shape: str, types: str, total: str, kind: str) -> Instruction:
    """`mma.sync` in inline PTX. `total` is the sums' C type, and `kind` their register class."""
    name = MATRIX_INSTRUCTIONS[operands].name
    totals = ", ".join(f'"+{kind}"(c{n})' for n in range(4))
    definition = f"""{total}4 {name}(int4 a, int2 b, {total}4 c) {{
  {total} c0 = c.x, c1 = c.y, c2 = c.z, c3 = c.w;
  asm volatile("mma.sync.aligned.{shape}.row.col.{types} "
      "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : {totals}
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return ({total}4)(c0, c1, c2, c3);
}}"""
    return Instruction(name, _NVIDIA, definition, is_inline_ptx=True)


MATRIX_PRODUCTS = {
    FLOAT16: _matrix_product(FLOAT16, "m16n8k16", "f32.f16.f16.f32", "float", "f"),
    INT8: _matrix_product(INT8, "m16n8k32", "s32.s8.s8.s32", "int", "r"),
}
"""The definitions of the matrix instructions, by the type of their operands."""
