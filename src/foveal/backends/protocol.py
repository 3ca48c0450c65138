"""What Foveal asks of a back end.

A `Backend` plans each group as a `Schedule`, and compiles a `Segment` of them to an `Executable`.
A `Loader` restores an executable from the cache. The protocols that are `runtime_checkable` are
optional: the runtime asks for each with `isinstance`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypeVar,
    runtime_checkable,
)

from foveal.core.dtypes import Array
from foveal.core.shape_functions import Dimensions

if TYPE_CHECKING:  # A warm start reads this file, and none of these.
    from foveal.backends.binaries import Binary, Loaded
    from foveal.backends.device_array import Memory
    from foveal.cache.trees import Blob
    from foveal.graph.fusion.group import Group
    from foveal.graph.fusion.partition import FusedBlock
    from foveal.graph.graph import Value
    from foveal.ir.expr import Extent
    from foveal.ir.stmt import Kernel
    from foveal.ir.tensor import Tensor


@dataclass(frozen=True)
class Refused:
    """Why a back end cannot compute a group, in words that a user can act on."""

    reason: str


class WinogradWork(NamedTuple):
    """How a kernel that uses Winograd's transform differs from its convolution's definition."""

    multiply_adds: Extent
    """The multiply-adds that it does in place of the definition's."""
    added_weight_bytes: int
    """How much larger its transformed weights are."""


@dataclass(frozen=True)
class Outline:
    """One kernel of a schedule, as the plan shows it."""

    source: str
    operators: tuple[str, ...]
    results: Sequence[Tensor]
    cut: str | None = None
    """Why its result is stored for a later kernel of the group, and not fused into that one."""
    kernel: Kernel | None = None
    """Its IR, in which a profile finds the instruction that multiplies."""
    winograd: WinogradWork | None = None


class Schedule(Protocol):
    """How a back end would compute a group. Making one must be cheap, and compile nothing."""

    @property
    def outlines(self) -> Sequence[Outline]:
        """Its kernels, in launch order."""


OwnSchedule = TypeVar("OwnSchedule", bound=Schedule)


@dataclass(frozen=True)
class Segment(Generic[OwnSchedule]):
    """Consecutive groups on one back end, and the values that cross its boundary.

    A constant that a group reads is not among the inputs: it has its `data`.
    """

    steps: Sequence[tuple[Group, OwnSchedule]]
    inputs: Sequence[Value]
    outputs: Sequence[Value]

    @property
    def dimensions(self) -> Dimensions:
        """The dimensions of the call that was traced, which its executable is first made for."""
        return self.steps[0][0].dimensions


Executable: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], None]
"""A compiled segment. It reads inputs of any layout, and fills a dense array for each output."""


@runtime_checkable
class WorksInPlace(Protocol):
    """An executable that can write over an input. Any other is given outputs of their own."""

    def aliases(self) -> Sequence[Sequence[int]]:
        """Each input and output, by number, that may be the very same array."""


class Snapshot(NamedTuple):
    """All that a `Loader` needs to make an executable again in another process."""

    layout: object
    """How the kernels are run, as numbers and text in tuples and lists."""
    code: Sequence[Loaded]
    constants: Sequence[Blob]


@runtime_checkable
class Storable(Protocol):
    """An executable that can be written to the cache and to files of saved programs."""

    def snapshot(self) -> Snapshot:
        """What its back end's `Loader` needs to make it again."""


class Loader(Protocol):
    """The part of a back end that restores executables from the cache, without its compiler."""

    identity: str
    """The identity of the binaries that it can load. It must change when old ones become wrong."""
    device: str
    """The hardware that it runs on, as its back end names it."""

    def choices(self) -> object:
        """What else decides its kernels, such as tuning, as a plain value."""

    def load(self, binary: Binary) -> Loaded:
        """The binary's kernels, ready to run. Raises `DeviceError` if the device refuses it."""

    def restore(
        self, layout: Any, loaded: Sequence[Any], constants: Sequence[Array], dimensions: Dimensions
    ) -> Executable:
        """The executable for the fields of a `Snapshot`, whose tuples have become lists."""


@runtime_checkable
class FusesBlocks(Protocol):
    """A back end that can compute several layers as one group. Any other gets one at a time."""

    def fuses(self, block: FusedBlock) -> bool:
        """Whether it would rather compute these layers together than one after another.

        The answer comes from their shapes. `plan` is then asked about their group as usual.
        """


@runtime_checkable
class FusesComposites(Protocol):
    """A back end with templates for attention and for norms, and so given each as one group."""

    def unstored(self, group: Group) -> Collection[Tensor]:
        """The tensors of a group's body that take no memory, and to which no limit applies."""


Arithmetic: TypeAlias = Literal[
    "float32 FMA", "float16 matrix", "int8 matrix", "int8 dot", "int16 dot", "plain integer"
]
"""A kind of instruction that has a peak of its own."""


class MemoryLevel(NamedTuple):
    """A level of cache, or main memory, as found by timing ever larger arrays."""

    bandwidth: float
    """The bytes read and written in a second."""
    holds_under: int | None
    """The size in bytes from which data was slower, or `None` for main memory."""


@dataclass(frozen=True)
class Peaks:
    """What a device was measured to do in a second. A multiply-add is two operations."""

    arithmetic: Mapping[Arithmetic, float]
    memory: Sequence[MemoryLevel]
    """Its levels of memory, fastest first."""

    @property
    def float32(self) -> float:
        return self.arithmetic["float32 FMA"]

    @property
    def float16(self) -> float | None:
        """The peak of its float16 matrix instruction. Without one, it multiplies in float32."""
        return self.arithmetic.get("float16 matrix")

    @property
    def int8(self) -> float:
        """The peak of the instruction that the device prefers for products of bytes."""
        kinds: list[Arithmetic] = ["int8 matrix", "int8 dot", "int16 dot", "plain integer"]
        return next(self.arithmetic[kind] for kind in kinds if kind in self.arithmetic)

    @property
    def bandwidth(self) -> float:
        """The bandwidth of main memory."""
        return self.memory[-1].bandwidth

    def level_holding(self, nbytes: int) -> MemoryLevel:
        """The fastest level of memory that is large enough for so many bytes."""
        return next(m for m in self.memory if m.holds_under is None or nbytes < m.holds_under)


@runtime_checkable
class Timed(Protocol):
    """An executable that can time each of its kernels. A profile shows any other as one kernel."""

    segment: Segment[Any]
    """Its segment, with the schedules that were really built."""

    def time_kernels(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[float]:
        """Runs once, and gives the seconds of each outline."""

    def peaks(self) -> Peaks | None:
        """The measured limits of its device, if it has any to compare a kernel with."""


def at(executable: Executable, dimensions: Dimensions) -> Executable:
    """The executable for a call with these dimensions, which must pass its program's guards.

    The built-in back ends' executables have a method for this, whose result keeps no graph alive.
    Any other is compiled for fixed dimensions, and serves as it is.
    """
    method = getattr(executable, "at", None)
    return method(dimensions) if method else executable


@runtime_checkable
class HasMemory(Protocol):
    """A back end or loader whose device has its own memory. Its executables take arrays there."""

    memory: Memory


@dataclass(frozen=True)
class TuningTrial:
    """What came of trying one candidate for one kernel."""

    site: str
    """The kernel's name, whichever candidate it is made from."""
    before: float
    after: float
    """The seconds of its group before and after. They fall only if the candidate has won."""
    fault: str | None
    """Why it could not win, however fast."""
    remaining: int
    """How many trials are still to come."""


@runtime_checkable
class Tunable(Hashable, Protocol):
    """A back end that can time several candidates for each kernel, and remember the fastest."""

    @property
    def tuning_file(self) -> Path:
        """The file in which it keeps the winners."""

    def tune(self, groups: Sequence[Group], most_candidates: int) -> Iterator[TuningTrial]:
        """Yields each trial. The caller may stop early, and later plans use what was found."""


class Backend(Protocol[OwnSchedule]):
    """A compiler of fusion groups for one device."""

    name: str
    device: str
    """The hardware that it runs on, for people to read."""

    def plan(self, group: Group) -> OwnSchedule | Refused:
        """How it would compute the group, or why it cannot.

        One answer serves both the support query and compilation, so the two cannot disagree.
        The body's extents may be variables. `group.shape_of` gives their values.
        """

    def compile(self, segment: Segment[OwnSchedule]) -> Executable:
        """The executable for groups that it has planned."""


AnyBackend: TypeAlias = Backend[Any]

BackendFactory: TypeAlias = Callable[[str, int], AnyBackend]
"""Opens a back end, from what follows the colon in its name and the thread count.

It raises `DeviceError` if the back end cannot run on this machine.
"""

LoaderFactory: TypeAlias = Callable[[str, int], Loader]
"""A function that opens a back end's loader, with the same arguments and the same error."""
