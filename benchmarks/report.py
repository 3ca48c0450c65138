"""The table of times and ratios, in Markdown."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass
class Row:
    """One case at one thread count. A contender that could not be timed has no `seconds`."""

    case: str
    threads: int
    own: Sequence[str]
    """The contenders that are Foveal, one for each back end."""
    rivals: Sequence[str]
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return any(name not in self.seconds for name in self.own)

    def ratio(self, name: str) -> float | None:
        """The fastest rival's time over this contender's: above 1, it leads."""
        times = [self.seconds[rival] for rival in self.rivals if rival in self.seconds]
        return min(times) / self.seconds[name] if times and name in self.seconds else None


def print_report(rows: Sequence[Row]) -> None:
    own, contenders = rows[0].own, [*rows[0].own, *rows[0].rivals]
    table = [["Case", "Threads", *contenders, *(f"{name} ratio" for name in own)]]
    for row in rows:
        times = [_milliseconds(row.seconds.get(name)) for name in contenders]
        table.append([row.case, str(row.threads), *times, *(_times(row.ratio(n)) for n in own)])

    def summarise(title: str, threads: set[int], summary: Callable[[list[float]], float]) -> None:
        cells = [title, ", ".join(map(str, sorted(threads))), *[""] * len(contenders)]
        for name in own:
            ratios = [r for row in rows if row.threads in threads and (r := row.ratio(name))]
            cells.append(_times(summary(ratios) if ratios else None))
        table.append(cells)

    counts = {row.threads for row in rows}
    for count in sorted(counts):
        summarise("Geometric mean", {count}, statistics.geometric_mean)
    if len(counts) > 1:
        summarise("Geometric mean", counts, statistics.geometric_mean)
    summarise("Lowest", counts, min)

    print(*as_markdown(table), sep="\n")
    print("\nTimes are medians. A ratio is the fastest rival's time over Foveal's.")
    for note in dict.fromkeys(note for row in rows for note in row.notes):
        print(f"- {note}")


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1000:.{4 if seconds < 1e-5 else 3}f} ms"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def as_markdown(table: Sequence[Sequence[str]]) -> list[str]:
    """The first column is aligned left, and the numbers right."""
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    rule = ["-" * first, *(":".rjust(width, "-") for width in others)]
    return [
        f"| {' | '.join([title.ljust(first), *map(str.rjust, cells, others)])} |"
        for title, *cells in (table[0], rule, *table[1:])
    ]
