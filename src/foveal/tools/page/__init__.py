"""An explanation as one web page, which asks for nothing outside itself."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
from collections.abc import Sequence
from importlib import resources
from string import Template

from foveal.core.text import escaped, shortened
from foveal.tools.explanation import Explanation, Vertex

_SCRIPTS = ("elements.js", "roofline.js", "details.js", "graph.js", "page.js")
_LONGEST_NAME = 300


def as_page(explanation: Explanation) -> str:
    """The HTML of the page.

    Text from the model goes in only as JSON, which the scripts never treat as markup.
    """
    record = explanation.as_record()
    sources: dict[str, int] = {}
    for entry, kernel in zip(record["kernels"], explanation.plan.kernels, strict=True):
        entry["source"] = sources.setdefault(kernel.source, len(sources))
    operators = (each for vertex in record["graph"] for each in vertex["operators"])
    for entry in (*record["kernels"], *operators):
        entry["layers"] = [shortened(escaped(name), _LONGEST_NAME) for name in entry["layers"]]
    record |= {"sources": list(sources), "lanes": lanes_of(explanation.graph)}
    script, style = "\n".join(map(_part, _SCRIPTS)), _part("page.css")
    return Template(_part("page.html")).substitute(
        record=json.dumps(record).replace("<", r"\u003c"),
        script=script,
        script_digest=_digest(script),
        style=style,
        style_digest=_digest(style),
    )


def lanes_of(graph: Sequence[Vertex]) -> list[int]:
    """The column of each vertex in the drawing. It holds that until its last reader's row."""
    last_read = {source: row for row, vertex in enumerate(graph) for source in vertex.reads}
    taken_until: dict[int, int] = {}
    lanes = []
    for row in range(len(graph)):
        lanes.append(next(n for n in itertools.count() if taken_until.get(n, row) <= row))
        taken_until[lanes[-1]] = last_read.get(row, row)
    return lanes


def _part(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
