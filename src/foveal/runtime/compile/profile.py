"""What `profile` returns: each kernel's time, and how near that is to its device's limits."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from foveal.backends.profiling.roofline import CountedKernel, Roof, level_name, roofs_of
from foveal.backends.profiling.timing import duration_of, medians
from foveal.backends.profiling.work import Work, work_of
from foveal.backends.protocol import AnyBackend, Executable, Outline, Peaks, Segment, Timed
from foveal.core.dtypes import Array
from foveal.graph.fusion.group import Group
from foveal.runtime.compile.plan import as_table, layers_of, types_of, with_layers

SECONDS_TO_PROFILE = 0.25
"""For a whole program. Its segments share them."""


@dataclass(frozen=True)
class KernelProfile:
    backend: str
    device: str
    operators: tuple[str, ...]
    inputs: str
    """The types and shapes that its operators read, weights included."""
    results: str
    seconds: float
    work: Work
    peaks: Peaks | None
    """None on a back end that does not measure its device."""
    roofs: tuple[Roof, ...] = ()
    """The limits of the device that apply to it."""
    layers: tuple[str, ...] = ()
    """The model's names for what it computes."""
    uses_winograd: bool = False
    """If so, its roofs count fewer operations than `flops`, and more bytes than `bytes`."""

    @property
    def flops(self) -> int:
        return self.work.operations

    @property
    def bytes(self) -> int:
        return self.work.bytes

    @property
    def bound(self) -> Roof | None:
        """The roof that it is nearest to."""
        return max(self.roofs, key=lambda roof: roof.seconds, default=None)

    @property
    def arithmetic_share(self) -> float | None:
        """The least time that its arithmetic roofs allow, over the time that it took."""
        return self._share("arithmetic")

    @property
    def memory_share(self) -> float | None:
        """The least time that its memory roofs allow, over the time that it took."""
        return self._share("memory")

    def _share(self, kind: str) -> float | None:
        if not (self.peaks and self.seconds):
            return None
        return max((r.seconds for r in self.roofs if r.kind == kind), default=0) / self.seconds


@dataclass(frozen=True, repr=False)
class Profile:
    kernels: Sequence[KernelProfile]
    """In launch order."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __repr__(self) -> str:
        numbers = ("#", "us", "time", "MFLOP", "GFLOP/s", "of peak", "kB", "GB/s", "of peak")
        heading = (*numbers, "nearest roof", "back end", "result", "operators", "inputs")
        rows = [heading, *itertools.starmap(self._row, enumerate(self.kernels, 1))]
        layers = [kernel.layers for kernel in self.kernels]
        lines = as_table(with_layers(rows, layers, before=-1), numeric=len(numbers))
        flops = sum(kernel.flops for kernel in self.kernels)
        lines += ["", f"In all: {self.seconds * 1e3:.3f} ms, {flops / 1e6:.1f} MFLOP"]
        for device, peaks in {k.device: k.peaks for k in self.kernels if k.peaks}.items():
            rates = (f"{kind} {rate / 1e9:.0f}" for kind, rate in peaks.arithmetic.items())
            levels = (f"{level_name(m)} {m.bandwidth / 1e9:.0f}" for m in peaks.memory)
            lines += [f"Peaks of {device}", f"  GOP/s: {', '.join(rates)}"]
            lines += [f"  GB/s: {', '.join(levels)}"]
        return "\n".join(lines)

    def _row(self, number: int, kernel: KernelProfile) -> tuple[str, ...]:
        def rate(amount: int) -> str:
            return f"{amount / kernel.seconds / 1e9:.1f}" if kernel.seconds else "-"

        def percent(share: float | None) -> str:
            return "-" if share is None else f"{share:.0%}"

        return (
            *(
                str(number),
                f"{kernel.seconds * 1e6:.1f}",
                f"{kernel.seconds / (self.seconds or 1):.1%}",
            ),
            *(f"{kernel.flops / 1e6:.2f}", rate(kernel.flops), percent(kernel.arithmetic_share)),
            *(f"{kernel.bytes / 1e3:.0f}", rate(kernel.bytes), percent(kernel.memory_share)),
            kernel.bound.name if kernel.bound else "-",
            *(kernel.backend, kernel.results, " + ".join(kernel.operators), kernel.inputs),
        )


def profile_segment(
    backend: AnyBackend,
    segment: Segment[Any],
    executable: Executable,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    budget: float,
) -> Iterator[KernelProfile]:
    """Fills the outputs too. A back end that cannot time its kernels gets one row for them all."""
    row = functools.partial(KernelProfile, backend.name, backend.device)
    steps = (executable.segment if isinstance(executable, Timed) else segment).steps
    outlines = [(group, schedule.outlines) for group, schedule in steps]
    if not isinstance(executable, Timed):
        (seconds,) = medians(lambda: [duration_of(lambda: executable(inputs, outputs))], budget)
        operators = tuple(name for group, _ in steps for name in group.operators)
        layers = dict.fromkeys(name for group, _ in steps for name in layers_of(group, operators))
        read, made = (
            ", ".join(str(v.type) for v in vs) for vs in (segment.inputs, segment.outputs)
        )
        work = sum((each for pair in outlines for each in work_of(*pair)), Work())
        yield row(operators, read, made, seconds, work, None, layers=tuple(layers))
        return
    times = medians(lambda: executable.time_kernels(inputs, outputs), budget)
    kernels, peaks = list(_counted(outlines, iter(times))), executable.peaks() if times else None
    roofs = roofs_of(kernels, peaks) if peaks else [()] * len(kernels)
    for (group, outline, work), seconds, own in zip(kernels, times, roofs, strict=True):
        read, made = types_of(group, work.reads), types_of(group, outline.results)
        names = layers_of(group, outline.operators)
        yield row(
            outline.operators, read, made, seconds, work, peaks, own, names, bool(outline.winograd)
        )


def _counted(
    steps: Sequence[tuple[Group, Sequence[Outline]]], times: Iterator[float]
) -> Iterator[CountedKernel]:
    """Each kernel with its work.

    A version for other sizes took no time, and has none. Of several kernels that build one result,
    such as a histogram's two, the slowest has it all.
    """
    for group, outlines in steps:
        seconds = [next(times) for _ in outlines]
        ran = sorted((n for n, taken in enumerate(seconds) if taken), key=seconds.__getitem__)
        works = dict(zip(ran, work_of(group, [outlines[n] for n in ran]), strict=True))
        for number, outline in enumerate(outlines):
            yield CountedKernel(group, outline, works.get(number, Work()))
