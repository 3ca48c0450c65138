"""What `explain` returns: the kernels that will run, and what each back end refused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from foveal.core.types import TensorType

if TYPE_CHECKING:
    from foveal.graph.group import Group
    from foveal.ir.tensor import Tensor


@dataclass(frozen=True)
class Kernel:
    backend: str
    device: str
    operators: tuple[str, ...]
    """The operators fused here. A few, such as softmax, take more than one kernel."""
    results: str
    """The types and shapes that it stores."""
    source: str = field(repr=False)
    cut: str | None = None
    """In a chain of image operators: why this result is stored, and not fused into its reader."""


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
        return "\n".join([*as_table(rows), *self.remarks])

    @property
    def places(self) -> dict[str, int]:
        """How many kernels each back end and device has."""
        return Counter(f"{kernel.backend} ({kernel.device})" for kernel in self.kernels)

    @property
    def remarks(self) -> list[str]:
        """The lines below the table: where chains were cut, and what was refused."""
        lines: list[str] = []
        cuts = [
            f"  after {n}: {kernel.cut}" for n, kernel in enumerate(self.kernels, 1) if kernel.cut
        ]
        if cuts:
            lines += ["", "Cut:", *cuts]
        if self.refusals:
            lines += ["", "Refused:"]
            lines += [
                f"  {refusal}" + (f" ({count} times)" if count > 1 else "")
                for refusal, count in Counter(self.refusals).items()
            ]
        return lines


def types_of(group: Group, tensors: Iterable[Tensor]) -> str:
    return ", ".join(str(TensorType(group.shape_of(each), each.dtype)) for each in tensors)


def as_table(rows: Sequence[Sequence[str]], numeric: int = 0) -> list[str]:
    """The first `numeric` columns are aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'>' if n < numeric else '<'}{width}" for n, width in enumerate(widths)]
    return ["  ".join(map(format, row, forms)).rstrip() for row in rows]
