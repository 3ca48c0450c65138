"""Writes the page of all results, the chart, and the summary tables of the other pages."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.publishing.chart import ChartRow, as_svg
from benchmarks.publishing.groups import ABRIDGED, CPU_GROUPS, GPU_GROUPS, Summary, summarise
from benchmarks.records import Record
from benchmarks.report import Row, as_markdown, format_ratio, format_table, mean_ratio

ROOT = Path(__file__).parents[2]

_RESULTS_OPENING = """\
# All benchmark results

`python -m benchmarks publish` writes this page from the records in `benchmarks/results`.
[Performance](performance.md) and [GPU performance](gpu-performance.md) give the summaries and the
method. Times are medians, and a ratio is the fastest rival's time over Foveal's, so above 1 Foveal
leads. A dash stands for an engine that did not run the case."""

_GENERATED = re.compile(r"(<!-- published: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def publish(root: Path = ROOT) -> None:
    for path, text in published_files(root).items():
        path.write_text(text, "utf-8")


def published_files(root: Path = ROOT) -> dict[Path, str]:
    """What each file that holds figures should contain, in the project at `root`."""
    records = _records(root / "benchmarks" / "results")
    cpu, gpu = (summarise(groups, records) for groups in (CPU_GROUPS, GPU_GROUPS))
    headlines = [each for each in (*cpu, *gpu) if each.group.is_headline]
    tables = {
        "headlines": _summary_table(headlines, "docs/results.md"),
        "cpu-summary": _summary_table(cpu, "results.md", by_threads=True),
        "cpu-behind": _cases_behind(cpu),
        "gpu-summary": _summary_table(gpu, "results.md"),
    }

    def with_tables(page: Path) -> str:
        text = page.read_text("utf-8")
        return _GENERATED.sub(lambda marks: f"{marks[1]}{tables[marks[2]]}\n{marks[3]}", text)

    docs = root / "docs"
    pages = root / "README.md", docs / "performance.md", docs / "gpu-performance.md"
    return {page: with_tables(page) for page in pages} | {
        docs / "results.md": _results_page(records),
        docs / "results.svg": as_svg([_chart_row(each) for each in headlines]),
    }


def _records(folder: Path) -> dict[str, Record]:
    """The records by their names, with those of GPUs last."""
    paths = sorted(folder.glob("*.json"), key=lambda path: (path.stem.startswith("gpu"), path.stem))
    return {path.stem: Record.read(path) for path in paths}


def _results_page(records: Mapping[str, Record]) -> str:
    paragraphs = [_RESULTS_OPENING]
    for name, record in records.items():
        versions = "".join(f"; {rival} {version}" for rival, version in record.versions.items())
        paragraphs += [
            f"## {name}",
            f"```sh\n{record.command}\n```",
            f"Measured on `{record.machine}`{versions}.",
        ]
        for title, table in record.tables.items():
            paragraphs += [f"### {title}", format_table(table, ABRIDGED.get(name))]
    return "\n\n".join(paragraphs) + "\n"


def _summary_table(summaries: Sequence[Summary], results: str, by_threads: bool = False) -> str:
    """A row for each group. It links to the full table, on the page at the path `results`."""
    counts = _thread_counts(summaries) if by_threads else {}
    cells = [["Work", "Against", "Cases", *(counts.values() or ["Mean"]), "Worst case"]]
    for each in summaries:
        link = f"[{each.group.label}]({results}#{each.group.record})"
        parts = [[row for row in each.rows if row.threads == n] for n in counts] or [each.rows]
        means = [format_ratio(mean_ratio(rows)) for rows in parts]
        worst = format_ratio(each.worst.ratio())
        cells.append([link, ", ".join(each.rivals), _case_count(each.rows), *means, worst])
    return as_markdown(cells, text_columns=2)


def _cases_behind(summaries: Sequence[Summary]) -> str:
    """A row for each case whose ratio is under 1 at some thread count.

    Those of an abridged record share one row, which has the worst of their ratios.
    """
    counts = _thread_counts(summaries)
    cells = [["Work", "Case", *counts.values()]]
    for group, rows in summaries:
        behind = dict.fromkeys(row.case for row in rows if round(row.ratio() or 0, 2) < 1)
        lines = {case: [row for row in rows if row.case == case] for case in behind}
        if behind and group.record in ABRIDGED:
            lines = {f"The worst of {len(behind)}": [row for row in rows if row.ratio()]}
        for label, alike in lines.items():
            ratios = ([row.ratio() or 0 for row in alike if row.threads == n] for n in counts)
            worst = (min(each, default=0) or None for each in ratios)
            cells.append([group.label, label, *map(format_ratio, worst)])
    return as_markdown(cells, text_columns=2)


def _thread_counts(summaries: Sequence[Summary]) -> dict[int, str]:
    """The thread counts that occur, each with its column's heading."""
    counts = {row.threads for each in summaries for row in each.rows if row.threads}
    return {count: f"{count} thread{'s' * (count > 1)}" for count in sorted(counts)}


def _case_count(rows: Sequence[Row]) -> str:
    """The number of cases. Those that lack a ratio are in no mean, so it owns up to them."""
    cases, lacking = {row.case for row in rows}, {row.case for row in rows if not row.ratio()}
    return f"{len(cases - lacking)} of {len(cases)}" if lacking else str(len(cases))


def _chart_row(summary: Summary) -> ChartRow:
    mean, worst = mean_ratio(summary.rows), summary.worst.ratio()
    assert mean and worst
    return ChartRow(summary.group.label, f"against {', '.join(summary.rivals)}", mean, worst)
