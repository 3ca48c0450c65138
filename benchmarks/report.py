"""A suite's results as tables, and those tables in Markdown."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias


@dataclass
class Row:
    """The times of one case at one thread count."""

    case: str
    threads: int | None
    """None on a GPU."""
    own: Sequence[str]
    """The contenders that are Foveal, one for each back end."""
    rivals: Sequence[str]
    seconds: dict[str, float] = field(default_factory=dict)
    """The time of each contender that could be timed."""
    notes: list[str] = field(default_factory=list)
    details: dict[str, str] = field(default_factory=dict)
    """Further cells, by their headings."""

    @property
    def has_failed(self) -> bool:
        return any(name not in self.seconds for name in self.own)

    def ratio(self, name: str | None = None) -> float | None:
        """The fastest rival's time over that of a contender, by default Foveal's first back end."""
        name = name or self.own[0]
        times = [self.seconds[rival] for rival in self.rivals if rival in self.seconds]
        return min(times) / self.seconds[name] if times and name in self.seconds else None


class Listing(NamedTuple):
    """A table of figures that are not times against a rival, such as memory."""

    cells: list[list[str]]
    """The headings, and then each row."""
    note: str


Table: TypeAlias = list[Row] | Listing


def own_contenders(backends: Iterable[str]) -> dict[str, str]:
    """The back ends, by the names that head their columns."""
    return {f"Foveal {backend}": backend for backend in backends}


def has_failures(tables: Mapping[str, Table]) -> bool:
    return any(row.has_failed for rows in tables.values() if isinstance(rows, list) for row in rows)


def mean_ratio(rows: Iterable[Row], name: str | None = None) -> float | None:
    """The geometric mean of those rows' ratios that there are."""
    ratios = [ratio for row in rows if (ratio := row.ratio(name))]
    return statistics.geometric_mean(ratios) if ratios else None


def print_tables(tables: Mapping[str, Table]) -> None:
    for title, table in tables.items():
        print(f"\n## {title}\n\n{format_table(table)}", flush=True)


def format_table(table: Table, shown: int | None = None) -> str:
    """The table and its notes. `shown` limits its rows, which come worst first, not its means."""
    if isinstance(table, Listing):
        return f"{as_markdown(table.cells)}\n\n{table.note}"
    notes = [f"- {note}" for note in dict.fromkeys(note for row in table for note in row.notes)]
    if shown and len(table) > shown:
        notes.insert(0, f"- These are the worst {shown} of {len(table)} rows. The record has all.")
    return f"{as_markdown(_cells(table, shown))}\n\n{chr(10).join(notes)}".rstrip()


def _cells(rows: Sequence[Row], shown: int | None) -> list[list[str]]:
    own, contenders = rows[0].own, [*rows[0].own, *rows[0].rivals]
    ratio_headings = {f"{name} ratio" if len(own) > 1 else "Ratio": name for name in own}
    lines = [
        {"Case": row.case, "Threads": str(row.threads or "")}
        | {name: format_seconds(row.seconds.get(name)) for name in contenders}
        | {heading: format_ratio(row.ratio(name)) for heading, name in ratio_headings.items()}
        | row.details
        for row in rows[:shown]
    ]
    for threads in dict.fromkeys(row.threads for row in rows):
        alike = [row for row in rows if row.threads == threads]
        means = {
            head: format_ratio(mean_ratio(alike, name)) for head, name in ratio_headings.items()
        }
        lines.append({"Case": "**Geometric mean**", "Threads": str(threads or "")} | means)
    headings = [*dict.fromkeys(heading for line in lines for heading in line if line[heading])]
    return [headings, *([line.get(heading, "") for heading in headings] for line in lines)]


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


def format_ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def as_markdown(cells: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """A table whose first columns are text, aligned left, and whose others are aligned right."""
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * n if i < text_columns else ":".rjust(n, "-") for i, n in enumerate(widths)]

    def line(row: Sequence[str]) -> str:
        padded = (
            (cell.ljust if i < text_columns else cell.rjust)(widths[i])
            for i, cell in enumerate(row)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, (cells[0], rule, *cells[1:])))
