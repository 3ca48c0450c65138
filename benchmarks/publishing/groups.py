"""The groups of cases that the summaries and the chart give a figure for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from benchmarks.records import Record
from benchmarks.report import Row


class Group(NamedTuple):
    """One table of one record, under the label that a reader sees."""

    label: str
    record: str
    """The name of the record's file, without its suffix."""
    table: str
    is_headline: bool = False
    """Whether the README and the chart show it."""


CPU_GROUPS = (
    Group("Networks that Foveal was tuned on", "networks", "Networks", True),
    Group("Other architectures, profiled", "wide", "Profiled", True),
    Group("Other architectures, never profiled", "wide", "Set aside", True),
    Group("Faster R-CNN and Kokoro", "irregular", "Irregular models"),
    Group("MiniLM, and a QDQ network", "networks", "Other networks"),
    Group("Batches of 10 images", "networks", "Batches, in time per image"),
    Group("Recurrent layers", "recurrent", "Recurrent layers"),
    Group("Loops of small steps", "loops", "Loops"),
    Group("Changing shapes, as whole processes", "streams", "Streams", True),
    Group("Language models, as whole processes", "language", "Language models", True),
    Group("Each ONNX operator alone", "operators", "ONNX operators, realistic", True),
    Group("Each TFLite operator alone", "operators", "TFLite operators, realistic", True),
    Group("Each function of `fv.nn`, under `jit`", "operators", "fv.nn operators, realistic"),
    Group("Cold start, to the first result", "startup", "Cold start", True),
    Group("Warm start, to the first result", "startup", "Warm start", True),
    Group("Vision operators at 1080p", "vision", "Single operators", True),
    Group("Memory-bound vision operators", "vision", "Memory-bound operators", True),
    Group("Fused vision chains at 1080p", "vision", "Chains", True),
    Group("Images of 16x16, 4K and 8K", "vision", "The smallest and the largest images"),
    Group("Camera frame to a detector's results", "pipelines", "Frame to results", True),
)

ABRIDGED = {"operators": 10}
"""The records with too many cases for a page, and how many of each table's worst it shows."""

GPU_GROUPS = (
    Group("GPU: networks in float16", "gpu-float16", "Networks", True),
    Group("GPU: networks in float32", "gpu-float32", "Networks"),
    Group("GPU: float16 without matrix instructions", "gpu-portable", "Networks"),
    Group("GPU: vision operators at 4K", "gpu-vision", "Single operators", True),
    Group("GPU: fused vision chains at 4K", "gpu-vision", "Chains", True),
    Group("GPU: operators on data beyond the caches", "gpu-bandwidth", "Bandwidth"),
)


class Summary(NamedTuple):
    """A group with the rows that were recorded for it."""

    group: Group
    rows: list[Row]

    @property
    def worst(self) -> Row:
        """The row with the lowest ratio."""
        return min((row for row in self.rows if row.ratio()), key=lambda row: row.ratio() or 0)

    @property
    def rivals(self) -> list[str]:
        """The rivals that ran any of its cases."""
        return [name for name in self.rows[0].rivals if any(name in r.seconds for r in self.rows)]


def summarise(groups: Iterable[Group], records: Mapping[str, Record]) -> list[Summary]:
    """The summaries of those groups whose table has been recorded."""
    summaries = []
    for group in (group for group in groups if group.record in records):
        if (rows := records[group.record].tables.get(group.table)) is None:
            continue
        if not isinstance(rows, list) or not any(row.ratio() for row in rows):
            raise SystemExit(f"The record {group.record} has no ratios under {group.table!r}.")
        summaries.append(Summary(group, rows))
    return summaries
