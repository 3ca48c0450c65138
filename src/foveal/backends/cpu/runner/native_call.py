"""What an executable on the CPU hands to the inline cache, which then calls it without Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from foveal.core.dtypes import Array

if TYPE_CHECKING:
    from foveal.backends.cpu.runner.workspaces import IdleWorkspaces


class NativeCall(NamedTuple):
    """All that native code needs to run a table of steps on dense arrays."""

    shim: int
    job: Array
    readiness: int
    """The address of a word that is zero while the workers have yet to be started."""
    idle: IdleWorkspaces
    overwritable: Sequence[bool]
    cost: int
    """Roughly how many instructions it takes."""
    owner: object
    """What keeps the table and its kernels alive."""


@runtime_checkable
class HasNativeCall(Protocol):
    """An executable that native code can call directly. Any other is called through Python."""

    def native_call(self) -> NativeCall | None:
        """How to call it, or `None` if it needs Python at these dimensions."""
