"""What the templates need to know about an OpenCL device."""

from __future__ import annotations

from dataclasses import dataclass

from foveal.backends.gpu.instructions import InstructionDescriptor


@dataclass(frozen=True)
class Capabilities:
    """Code is chosen by these, never by a device's name."""

    lanes: int
    """How many floats a work-item should handle at once."""
    load_bytes: int
    """The widest load that is worth making only to take its elements apart."""
    units: int
    """How many work-groups can run without sharing arithmetic units."""
    busy_items: int
    """How many work-items it takes to keep the whole device busy."""
    group_size: int
    """The work-items in a work-group, unless a template has a reason for another number."""
    largest_group: int
    has_local_memory: bool
    """Whether a work-group shares memory that is faster than global memory."""
    local_bytes: int
    has_float64: bool
    divides_exactly: bool
    largest_buffer: int
    most_tensors: int
    """How many one kernel can take as arguments."""
    instructions: tuple[InstructionDescriptor, ...] = ()
    """Those that have given a known answer on this device."""
    miscompiles_conditionals: bool = False
    """Whether scalars must be chosen by `select()`, as its compiler gets `?:` wrong in loops."""

    @property
    def loads_vectors(self) -> bool:
        """Whether a work-item should gather its operands in few, wide loads, as on a GPU."""
        return self.load_bytes > 4

    def has(self, instruction: str) -> bool:
        return any(each.name == instruction for each in self.instructions)
