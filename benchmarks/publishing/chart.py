"""The chart of the headline ratios, as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _ROW_HEIGHT, _TOP, _BOTTOM, _MARGIN = 860, 42, 62, 34, 16
_LEFT, _RIGHT = 330, 820
"""The ends of the axis."""
_PADDING = 0.5
"""Room on the axis for the figures beside the outermost marks, as a natural logarithm."""

# It paints its own background, since a page's theme may differ from the system's.
_STYLE = """
svg { --paper: #ffffff; --ink: #1f2328; --faint: #59636e; --grid: #dde2e7; --ahead: #0969da; --behind: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --grid: #2a313c; --ahead: #58a6ff; --behind: #f0883e }
}
rect { fill: var(--paper) }
text { font: 14px system-ui, sans-serif; fill: var(--ink); dominant-baseline: central }
text.faint { font-size: 12px; fill: var(--faint) }
text.figure { font-size: 13px; fill: currentColor; paint-order: stroke; stroke: var(--paper); stroke-width: 5 }
line { stroke: var(--grid) }
line.even { stroke: var(--ink) }
line.span { stroke: var(--faint); stroke-width: 2 }
circle { stroke: currentColor; stroke-width: 2 }
circle.mean { fill: currentColor }
circle.worst { fill: var(--paper) }
.ahead { color: var(--ahead) }
.behind { color: var(--behind) }
.key { color: var(--faint) }
"""  # noqa: E501


class ChartRow(NamedTuple):
    """A group's line of the chart."""

    label: str
    caption: str
    mean: float
    worst: float


class _Axis:
    """A logarithmic axis that holds some ratios, and 1."""

    def __init__(self, ratios: Sequence[float]) -> None:
        self._low = math.log(min(1, *ratios)) - _PADDING
        self._high = math.log(max(1, *ratios)) + _PADDING

    def x(self, ratio: float) -> int:
        share = (math.log(ratio) - self._low) / (self._high - self._low)
        return round(_LEFT + share * (_RIGHT - _LEFT))

    def ticks(self) -> list[float]:
        round_numbers = (digit * 10.0**power for power in range(-3, 4) for digit in (1, 2, 5))
        return [each for each in round_numbers if self._low <= math.log(each) <= self._high]


def as_svg(rows: Sequence[ChartRow]) -> str:
    axis = _Axis([ratio for row in rows for ratio in (row.mean, row.worst)])
    foot = _TOP + _ROW_HEIGHT * len(rows)
    size = f'width="{_WIDTH}" height="{foot + _BOTTOM}"'
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {foot + _BOTTOM}">',
        "<title>Foveal's speed over that of the fastest rival</title>",
        f"<style>{_STYLE}</style>",
        f'<rect {size} rx="6"/>',
        *_frame(axis, foot),
    ]
    for number, row in enumerate(rows):
        elements += _marks(row, axis, _TOP + _ROW_HEIGHT * number + _ROW_HEIGHT // 2)
    return "\n".join([*elements, "</svg>", ""])


def _frame(axis: _Axis, foot: int) -> Iterator[str]:
    """The heading, the key and the grid."""
    yield _text(_MARGIN, 22, "Speed over that of the fastest rival")
    for x, kind, meaning in ((610, "worst", "Worst case"), (720, "mean", "Geometric mean")):
        yield f'<circle class="key {kind}" cx="{x}" cy="22" r="5"/>'
        yield _text(x + 12, 22, meaning, "faint")
    for tick in axis.ticks():
        x, kind = axis.x(tick), "even" if tick == 1 else "grid"
        yield f'<line class="{kind}" x1="{x}" x2="{x}" y1="{_TOP - 20 * (tick == 1)}" y2="{foot}"/>'
        yield _text(x, foot + 14, f"{tick:g}x", "faint", "middle")
    yield _text(axis.x(1) - 8, _TOP - 12, "Foveal is slower", "faint", "end")
    yield _text(axis.x(1) + 8, _TOP - 12, "Foveal is faster", "faint")


def _marks(row: ChartRow, axis: _Axis, y: int) -> Iterator[str]:
    yield _text(_MARGIN, y - 8, row.label)
    yield _text(_MARGIN, y + 9, row.caption, "faint")
    yield f'<line class="span" x1="{axis.x(row.worst)}" x2="{axis.x(row.mean)}" y1="{y}" y2="{y}"/>'
    sides = (row.worst, "worst", -10, "end"), (row.mean, "mean", 10, "start")
    for ratio, kind, offset, anchor in sides:
        colour = "ahead" if round(ratio, 2) >= 1 else "behind"
        yield _text(axis.x(ratio) + offset, y, f"{ratio:.2f}x", f"figure {colour}", anchor)
        yield f'<circle class="{kind} {colour}" cx="{axis.x(ratio)}" cy="{y}" r="5"/>'


def _text(x: int, y: int, words: str, kind: str = "label", anchor: str = "start") -> str:
    return f'<text class="{kind}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
