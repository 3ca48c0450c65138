"""A flood fill as a union-find forest, which takes three launches however long the chains are.

Each pixel has a parent with a lower number, or is its own. All seeds hang from one root below every
pixel, so a pixel has been reached exactly if that is its root. A parent only ever falls, by an
atomic minimum, and so work-items need no locks and never wait for each other.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import kernel_over_items
from foveal.core.dtypes import INDEX, INT32, UINT8
from foveal.ir.arithmetic import cast, clamp, const, equal, maximum, minimum, not_equal, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.primitives import FloodFill
from foveal.ir.tensor import Tensor

SEEDED = -1
"""The root from which all seeds hang."""

EARLIER_NEIGHBOURS = 4
"""The neighbours that a pixel links to: three above, and one to its left. The rest link to it."""


def lower_flood_fill(flood: FloodFill, capabilities: Capabilities) -> Sequence[GpuKernel]:
    width, parents = flood.width, Tensor((flood.size,), INT32)

    def label(pixel: Expr) -> Expr:
        return flood.sample(pixel // width, pixel % width)

    def plant(builder: Builder, pixel: Expr) -> None:
        builder.store(parents, pixel, select(equal(label(pixel), FloodFill.SEED), SEEDED, pixel))

    def link(builder: Builder, pixel: Expr) -> None:
        is_member = not_equal(label(pixel), FloodFill.BACKGROUND)
        with builder.if_(is_member), builder.loop(0, EARLIER_NEIGHBOURS) as neighbour:
            y, x = pixel // width + neighbour // 3 - 1, pixel % width + neighbour % 3 - 1
            theirs = flood.sample(maximum(y, 0), clamp(x, 0, width - 1))
            with builder.if_(
                (y >= 0) & (x >= 0) & (x < width) & not_equal(theirs, FloodFill.BACKGROUND)
            ):
                _unite(builder, parents, pixel, y * width + x)

    def mark(builder: Builder, pixel: Expr) -> None:
        marked = builder.variable(const(0, UINT8), "marked")
        with builder.if_(not_equal(label(pixel), FloodFill.BACKGROUND)):
            is_seeded = equal(_root(builder, parents, pixel), SEEDED)
            builder.assign(marked, select(is_seeded, FloodFill.REACHED, 0))
        builder.store(flood, pixel, marked)

    return [kernel_over_items(flood.size, step, capabilities) for step in (plant, link, mark)]


def _lower_parent(builder: Builder, parents: Tensor, node: Expr, parent: Expr) -> Expr:
    """Atomically lowers a node's parent to at most `parent`, and returns the one that it had."""
    return cast(builder.atomic("min", parents, node, parent), INDEX)


def _root(builder: Builder, parents: Tensor, start: Expr) -> Expr:
    """The root of a node's tree. The search halves the path, for the sake of later ones."""
    child, node = builder.variable(start, "child"), builder.variable(start, "node")
    is_climbing = builder.variable(not_equal(start, SEEDED), "is_climbing")
    with builder.while_(is_climbing):
        # No parent is above its child, so this only reads: OpenCL 1.2 has no atomic load.
        parent = builder.let(_lower_parent(builder, parents, node, node))
        with builder.if_(not_equal(child, node) & not_equal(parent, node)):
            _lower_parent(builder, parents, child, parent)
        builder.assign(is_climbing, not_equal(parent, node) & not_equal(parent, SEEDED))
        builder.assign(child, node)
        builder.assign(node, parent)
    return builder.let(node)


def _unite(builder: Builder, parents: Tensor, first: Expr, second: Expr) -> None:
    """Joins the trees of two nodes."""
    one, other = builder.variable(first, "one"), builder.variable(second, "other")
    with builder.while_(not_equal(one, other)):
        roots = _root(builder, parents, one), _root(builder, parents, other)
        low, high = minimum(*roots), maximum(*roots)
        builder.assign(one, low)
        builder.assign(other, low)
        with builder.if_(not_equal(low, high)):
            # If another work-item hung `high` elsewhere meanwhile, that tree must be joined too.
            displaced = _lower_parent(builder, parents, high, low)
            builder.assign(other, select(equal(displaced, high), low, displaced))
