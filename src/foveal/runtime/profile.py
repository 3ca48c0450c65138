"""What `profile` returns: each kernel's time, and how near that is to its device's limits."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from foveal.backends.protocol import AnyBackend, Executable, Peaks, Segment, Timed
from foveal.backends.timing import duration_of, medians
from foveal.backends.work import Work, work_of
from foveal.core.dtypes import Array
from foveal.runtime.plan import as_table, types_of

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

    @property
    def flops(self) -> int:
        return self.work.operations

    @property
    def bytes(self) -> int:
        return self.work.bytes

    @property
    def arithmetic_share(self) -> float | None:
        """The time that its operations would take at the device's peak, over its own."""
        if not (self.peaks and self.seconds):
            return None
        work, peaks = self.work, self.peaks
        least = (work.float_operations - work.half_operations) / peaks.float32
        least += work.half_operations / (peaks.float16 or peaks.float32)
        return (least + work.integer_operations / peaks.int8) / self.seconds

    @property
    def memory_share(self) -> float | None:
        """The same for its bytes. Above 1, they came from a cache."""
        if not (self.peaks and self.seconds):
            return None
        return self.bytes / self.peaks.bandwidth / self.seconds


@dataclass(frozen=True, repr=False)
class Profile:
    kernels: Sequence[KernelProfile]
    """In launch order."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __repr__(self) -> str:
        numbers = ("#", "us", "time", "MFLOP", "GFLOP/s", "of peak", "kB", "GB/s", "of peak")
        rows: list[tuple[str, ...]] = [(*numbers, "back end", "result", "operators", "inputs")]
        rows += [self._row(number, kernel) for number, kernel in enumerate(self.kernels, 1)]
        lines = as_table(rows, numeric=len(numbers))
        flops = sum(kernel.flops for kernel in self.kernels)
        lines += ["", f"In all: {self.seconds * 1e3:.3f} ms, {flops / 1e6:.1f} MFLOP"]
        lines += [
            f"Peak of {device}: {peaks.float32 / 1e9:.0f} GFLOP/s in float32, "
            + (f"{peaks.float16 / 1e9:.0f} GFLOP/s in float16, " if peaks.float16 else "")
            + f"{peaks.int8 / 1e9:.0f} GOP/s in int8, {peaks.bandwidth / 1e9:.0f} GB/s"
            for device, peaks in {k.device: k.peaks for k in self.kernels if k.peaks}.items()
        ]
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
    kernels = [
        (group, outline, work)
        for group, schedule in steps
        for outline, work in zip(schedule.outlines, work_of(group, schedule.outlines), strict=True)
    ]
    if not isinstance(executable, Timed):
        (seconds,) = medians(lambda: [duration_of(lambda: executable(inputs, outputs))], budget)
        operators = tuple(name for group, _ in steps for name in group.operators)
        read, made = (
            ", ".join(str(v.type) for v in vs) for vs in (segment.inputs, segment.outputs)
        )
        yield row(operators, read, made, seconds, sum((k[-1] for k in kernels), Work()), None)
        return
    times = medians(lambda: executable.time_kernels(inputs, outputs), budget)
    for (group, outline, work), seconds in zip(kernels, times, strict=True):
        read, made = types_of(group, work.reads), types_of(group, outline.results)
        yield row(outline.operators, read, made, seconds, work, executable.peaks())
