"""`Artifact`: a compiled program, for all the dimensions that pass its guards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from foveal.backends.binaries import Loaded
from foveal.backends.device_array import Memory
from foveal.backends.protocol import Executable, Storable, at
from foveal.core.shape_functions import Dimensions, ShapeFunction
from foveal.core.symbols import Symbols
from foveal.runtime.execute.devices import taking_arrays_in
from foveal.runtime.execute.executor import Executor, IoBinding
from foveal.runtime.execute.wiring import BoundSegment


class Domain(NamedTuple):
    """The calls that a program serves: its symbol for each dimension, and guards on them."""

    symbols: Symbols
    guards: ShapeFunction

    def admits(self, dimensions: Dimensions) -> bool:
        return len(dimensions) == len(self.symbols) and all(self.guards(dimensions))


class CompiledSegment(NamedTuple):
    """The executable of a run of consecutive groups on one back end."""

    executable: Executable
    """The executable at some dimensions that pass the guards. `at` binds it to others."""
    maker: object
    """The back end that compiled it, or the loader that restored it."""
    reads: Sequence[int]
    """The slots of its inputs among a run's arrays, as `writes` has those of its outputs."""
    writes: Sequence[int]
    key: str | None
    """Its key in the disk cache, if it is stored."""


class Artifact(NamedTuple):
    """A compiled program. It holds no graph, so it can be restored from the disk cache."""

    domain: Domain
    io_binding: IoBinding
    """Its I/O binding, each size in which is an index into the results of `sizes`."""
    sizes: ShapeFunction
    segments: Sequence[CompiledSegment]
    device: Memory | None
    """The memory that its inputs and results are in. `None` is the host's."""

    def executor_for(self, dimensions: Dimensions) -> Executor:
        """The executor for a call. This evaluates shape functions, and compiles nothing."""
        bound = []
        for executable, maker, reads, writes, _ in self.segments:
            own = at(executable, dimensions)
            memory = getattr(maker, "memory", None)
            call = taking_arrays_in(self.device, own, memory)
            bound.append(BoundSegment(own, reads, writes, call, memory))
        return Executor(self.io_binding, self.sizes(dimensions), self.device, bound)

    @property
    def code(self) -> list[Loaded]:
        """The loaded binaries of all its segments."""
        executables: list[object] = [each.executable for each in self.segments]
        storable = [each for each in executables if isinstance(each, Storable)]
        return [code for each in storable for code in each.snapshot().code]
