"""A compiled program for all dimensions that pass its guards. It needs nothing of the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from foveal.backends.binaries import Loaded
from foveal.backends.device_array import Memory
from foveal.backends.protocol import Executable, Storable, at
from foveal.core.shape_functions import Dimensions, ShapeFunction
from foveal.core.symbols import Symbols
from foveal.runtime.execute.devices import taking_arrays_in
from foveal.runtime.execute.executor import BoundSegment, Executor, IoBinding


class Domain(NamedTuple):
    """Which calls a program serves."""

    symbols: Symbols
    guards: ShapeFunction

    def admits(self, dimensions: Dimensions) -> bool:
        return len(dimensions) == len(self.symbols) and all(self.guards(dimensions))


class CompiledSegment(NamedTuple):
    executable: Executable
    """For some dimensions that pass the guards."""
    maker: object
    """Its back end or loader."""
    reads: Sequence[int]
    writes: Sequence[int]
    key: str | None
    """Its name in the cache."""


class Artifact(NamedTuple):
    domain: Domain
    io_binding: IoBinding
    """Each of its sizes is a place among the results of `sizes`."""
    sizes: ShapeFunction
    segments: Sequence[CompiledSegment]
    device: Memory | None

    def executor_for(self, dimensions: Dimensions) -> Executor:
        """This evaluates the shape functions, and neither traces nor compiles."""
        bound = []
        for executable, maker, reads, writes, _ in self.segments:
            own = at(executable, dimensions)
            bound.append(
                BoundSegment(own, reads, writes, taking_arrays_in(self.device, own, maker))
            )
        return Executor(self.io_binding, self.sizes(dimensions), self.device, bound)

    @property
    def code(self) -> list[Loaded]:
        executables: list[object] = [each.executable for each in self.segments]
        storable = [each for each in executables if isinstance(each, Storable)]
        return [code for each in storable for code in each.snapshot().code]
