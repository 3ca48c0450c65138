"""Rewrites the tables of docs/operators.md from the importers' converters."""

import itertools
import re
from pathlib import Path

from foveal.formats import onnx, tflite

PAGE = Path(__file__).with_name("operators.md")


def _table(names: list[str]) -> str:
    """A row for each initial, and one for each domain outside the standard."""

    def heading(name: str) -> tuple[bool, str]:
        domain = re.match(r"(.+)[. ]", name)
        return (True, domain[1]) if domain else (False, name[0])

    rows = [
        f"| {title} | {', '.join(re.sub(r'.+[. ]', '', name) for name in row)} |"
        for (_, title), row in itertools.groupby(sorted(names, key=heading), heading)
    ]
    return "\n".join([f"| | {len(names)} operators |", "|---|---|", *rows, ""])


def updated(page: str) -> str:
    """Replaces the table under each format's heading."""
    for title, importer in {"TFLite": tflite, "ONNX": onnx}.items():
        before, heading, after = page.partition(f"\n## {title}\n\n")
        page = before + heading + re.sub(r"\A(\|.*\n)*", _table(importer.CONVERTERS.names), after)
    return page


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
