"""What `explain` returns: the kernels that will run, and what each back end refused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Kernel:
    backend: str
    device: str
    operators: tuple[str, ...]
    """The operators fused here. A few, such as softmax, take more than one kernel."""
    results: str
    """The types and shapes that those operators produce."""
    source: str = field(repr=False)


@dataclass(frozen=True)
class Refusal:
    operator: str
    backend: str
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} on {self.backend}: {self.reason}"


@dataclass(frozen=True, repr=False)
class Plan:
    kernels: Sequence[Kernel]
    """In launch order."""
    refusals: Sequence[Refusal]

    def __repr__(self) -> str:
        rows = [("#", "back end", "result", "operators")]
        rows += [
            (str(number), kernel.backend, kernel.results, " + ".join(kernel.operators))
            for number, kernel in enumerate(self.kernels, 1)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if self.refusals:
            lines += ["", "Refused:"]
            lines += [
                f"  {refusal}" + (f" ({count} times)" if count > 1 else "")
                for refusal, count in Counter(self.refusals).items()
            ]
        return "\n".join(lines)
