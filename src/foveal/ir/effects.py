"""The table of effects: what a `Call` statement may ask of a back end.

A back end renders those that its kernels use, and may `declare_effect` others.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from foveal.core.dtypes import INDEX, INT32, DType
from foveal.core.matrix_instructions import MATRIX_INSTRUCTIONS
from foveal.ir.operations import INTEGER, TypeVariable, types_match


class Effect(NamedTuple):
    """One row of the table: an effect's name and type rule."""

    name: str
    operands: tuple[DType | TypeVariable, ...] = ()
    result: DType | TypeVariable | None = None
    """The type of the value that it gives, if any. A call may ignore that value."""
    is_variadic: bool = False
    """Any number of operands, of any type, may follow those listed."""

    def accepts(self, operands: Sequence[DType], result: DType | None) -> bool:
        """Whether a call with these types obeys the row's arity and type rule."""
        listed = operands[: len(self.operands)] if self.is_variadic else operands
        if result is None:
            return types_match(self.operands, listed)
        return bool(self.result and types_match((*self.operands, self.result), (*listed, result)))


EFFECTS: dict[str, Effect] = {}


def declare_effect(effect: Effect) -> str:
    """Adds a row to the table, and returns its name."""
    if EFFECTS.setdefault(effect.name, effect) != effect:
        raise ValueError(f"the IR already has another effect {effect.name!r}")
    return effect.name


for _row in (
    # On a GPU: a work-item's numbers along an axis of the launch, and barriers for its work-group.
    Effect("global_id", (INDEX,), INDEX),
    Effect("group_id", (INDEX,), INDEX),
    Effect("local_id", (INDEX,), INDEX),
    Effect("barrier"),
    Effect("global_barrier"),
    # These take an offset into the call's tensor, or else an address, and give what was there.
    Effect("atomic_load", (INDEX,), INTEGER),
    Effect("atomic_store", (INDEX, INTEGER)),
    Effect("atomic_exchange", (INDEX, INTEGER), INTEGER),
    Effect("atomic_add", (INDEX, INTEGER), INTEGER),
    Effect("atomic_min", (INDEX, INTEGER), INTEGER),
    Effect("atomic_max", (INDEX, INTEGER), INTEGER),
    # In native routines: a call of the function at an address, a spin-loop hint, and a return.
    Effect("invoke", (INDEX,), INTEGER, is_variadic=True),
    Effect("pause"),
    Effect("return", (INDEX,)),
):
    declare_effect(_row)

# A subgroup's matrix product takes words of `a` and of `b`, and each work-item's part of `c`.
for _instruction in (row for row in MATRIX_INSTRUCTIONS if row.subgroup):
    declare_effect(Effect(_instruction.name, (INT32, INT32, _instruction.sums), _instruction.sums))
