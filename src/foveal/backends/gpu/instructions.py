"""Descriptors of the optional instructions that templates can use. A dialect defines each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from foveal.core.dtypes import FLOAT16, FLOAT32, INT8, INT32, DType
from foveal.ir.effects import Effect, declare_effect
from foveal.ir.intrinsics import DotProduct

SUBGROUP_ROWS, SUBGROUP_COLUMNS = 8, 4
"""The grid in which the 32 consecutive work-items of a matrix instruction are numbered."""


@dataclass(frozen=True)
class MatrixInstruction:
    """A subgroup's joint `c += a @ b`, where `c` has 16 rows and 8 columns, as in `mma.sync`.

    The depth is eight 32-bit words of operands. The work-item in row g and column t of the subgroup
    gives as `a` word t of rows g and g + 8, and then word t + 4 of both. It gives as `b` words t
    and t + 4 of column g. It gets columns 2t and 2t + 1 of row g, and then of row g + 8.
    """

    operands: DType
    """The type of the elements in the words of `a` and `b`."""
    sums: DType

    def __post_init__(self) -> None:
        declare_effect(Effect(self.name, (INT32, INT32, self.sums), self.sums))

    @property
    def name(self) -> str:
        """The effect that a kernel calls."""
        return f"matrix_product_{self.operands}"

    @property
    def depth(self) -> int:
        """How many products are added to each element of `c`."""
        return 2 * SUBGROUP_COLUMNS * INT32.size // self.operands.size


MATRIX_INSTRUCTIONS = {
    FLOAT16: MatrixInstruction(FLOAT16, FLOAT32),
    INT8: MatrixInstruction(INT8, INT32),
}
"""The matrix instructions, by the type of their operands."""

InstructionDescriptor: TypeAlias = DotProduct | MatrixInstruction
