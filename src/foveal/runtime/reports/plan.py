"""What `explain` returns: the kernels that will run, and what each back end refused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from foveal.core.text import escaped, shortened

_LONGEST_NAME, _MOST_NAMES = 60, 3
"""The limits on the layer names in a cell of a printed table."""


@dataclass(frozen=True)
class PlannedKernel:
    """One row of a plan: a kernel, where it runs and what it computes."""

    backend: str
    device: str
    operators: tuple[str, ...]
    """The operators fused here. A few, such as softmax, take more than one kernel."""
    results: str
    """The types and shapes that it stores."""
    source: str = field(repr=False)
    cut: str | None = None
    """In a chain of image operators: why this result is stored, and not fused into its reader."""
    layers: tuple[str, ...] = ()
    """The model's names for what is fused here: ONNX's nodes, or the results of TFLite's."""


@dataclass(frozen=True)
class Refusal:
    """Why a back end did not take an operator."""

    operator: str
    backend: str
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} on {self.backend}: {self.reason}"


@dataclass(frozen=True, repr=False)
class Plan:
    """The kernels that a call would run. It prints as a table."""

    kernels: Sequence[PlannedKernel]
    """The kernels, in launch order."""
    refusals: Sequence[Refusal]

    def __repr__(self) -> str:
        rows = [("#", "back end", "result", "operators")]
        rows += [
            (str(number), kernel.backend, kernel.results, " + ".join(kernel.operators))
            for number, kernel in enumerate(self.kernels, 1)
        ]
        table = as_table(with_layers(rows, [kernel.layers for kernel in self.kernels]))
        return "\n".join([*table, *self.remarks])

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


def with_layers(
    rows: Sequence[Sequence[str]], layers: Sequence[Sequence[str]], before: int | None = None
) -> Sequence[Sequence[str]]:
    """A heading and rows, with a column for each row's layers if any has some."""
    if not any(layers):
        return rows
    place = len(rows[0]) if before is None else before
    cells = ["layers", *map(_listed, layers)]
    return [(*row[:place], cell, *row[place:]) for row, cell in zip(rows, cells, strict=True)]


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(shortened(escaped(name), _LONGEST_NAME) for name in names[:_MOST_NAMES])
    return f"{shown} and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else shown


def as_table(rows: Sequence[Sequence[str]], numeric: int = 0) -> list[str]:
    """The lines of a table. The first `numeric` columns are aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'>' if n < numeric else '<'}{width}" for n, width in enumerate(widths)]
    return ["  ".join(map(format, row, forms)).rstrip() for row in rows]
