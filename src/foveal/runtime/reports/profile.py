"""What `profile` returns: each kernel's time, and how near that is to its device's limits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.profiling.roofline import Roof, level_name
from foveal.backends.profiling.work import Work
from foveal.backends.protocol import Peaks
from foveal.runtime.reports.plan import as_table, with_layers


@dataclass(frozen=True)
class KernelProfile:
    """One row of a profile: a kernel's time, its work and its device's limits."""

    backend: str
    device: str
    operators: tuple[str, ...]
    inputs: str
    """The types and shapes that its operators read, weights included."""
    results: str
    seconds: float
    work: Work
    peaks: Peaks | None
    """Its device's peak rates, or `None` on a back end that does not measure them."""
    roofs: tuple[Roof, ...] = ()
    """The limits of the device that apply to it."""
    layers: tuple[str, ...] = ()
    """The model's names for what it computes."""
    uses_winograd: bool = False
    """Whether its roofs count fewer operations than `flops`, and more bytes than `bytes`."""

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
    """The measured time of each kernel of a call. It prints as a table."""

    kernels: Sequence[KernelProfile]
    """The kernels, in launch order."""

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
