"""What the templates need to know about a GPU."""

from __future__ import annotations

from dataclasses import dataclass

from foveal.core.matrix_instructions import MatrixInstruction


@dataclass(frozen=True)
class Capabilities:
    """A device's limits and features, by which all code for it is chosen.

    Their `repr` goes into the names of saved programs, so a change of fields outdates those.
    """

    lanes: int
    """How many floats a work-item should handle at once."""
    load_bytes: int
    """The widest load that is worth making only to take its elements apart."""
    units: int
    """The number of compute units: work-groups that can run without sharing arithmetic."""
    busy_items: int
    """How many work-items it takes to keep the whole device busy."""
    group_size: int
    """The work-items in a work-group, unless a template has a reason for another number."""
    largest_group: int
    """The most work-items that a template may put in a work-group."""
    has_local_memory: bool
    """Whether a work-group shares memory that is faster than global memory."""
    local_bytes: int
    """The local memory that one work-group may take."""
    has_float64: bool
    divides_exactly: bool
    """Whether float32 division and square roots are correctly rounded."""
    largest_buffer: int
    """The most bytes in one buffer."""
    most_tensors: int
    """How many tensors one kernel can take as arguments."""
    instructions: tuple[MatrixInstruction, ...] = ()
    """The optional instructions that have given a known answer on this device."""
    miscompiles_conditionals: bool = False
    """Whether scalars must be chosen by `select()`, as its compiler gets `?:` wrong in loops."""

    @property
    def loads_vectors(self) -> bool:
        """Whether a work-item should gather its operands in few, wide loads, as on a GPU."""
        return self.load_bytes > 4

    def has(self, instruction: str) -> bool:
        """Whether it has the optional instruction with this name."""
        return any(each.name == instruction for each in self.instructions)
