"""The cost model for inlining a stage of an image chain into its readers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from foveal.backends.lowering.loops.axes import is_narrow
from foveal.backends.lowering.partition.loop_nests import LoopNest, Reads
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.expr import Cast, Expr, Load, LoopExpr, Op
from foveal.ir.tensor import Stage, Tensor
from foveal.ir.traverse import (
    find,
    loop_variables,
    outside_reductions,
    postorder,
    reduces,
    sources_of,
    walk,
)

MOST_PLACES_IN_AN_INPUT = 3
MOST_REPEATED_ROWS = 4

_SLOW_ON_FLOATS = {"div": 6, "sqrt": 8, "exp": 20, "log": 25, "tanh": 30, "pow": 100}


def is_image(tensor: Tensor) -> bool:
    """Whether a tensor is an image: it has two axes or more, and a run-time size."""
    return tensor.rank >= 2 and not tensor.is_sized


def is_worth_inlining(stage: Stage, reads: Reads, local_stage_cost: int) -> bool:
    """Whether computing a stage at each of its reads costs less than making it local."""
    cost = _cost(stage)
    if cost <= 1 or (not stage.rank and not reduces(stage)):
        return True
    places = {(each, access.args[:2]) for each, loads in reads.items() for access in loads}
    if reduces(stage) or not is_image(stage):
        return len(places) == 1 and all(at == each.position[:2] for each, at in places)
    if any(not loop_variables(*at) <= set(each.axes) for each, at in places):
        return False  # A reduction reads it, many times over.
    if any(_mixes_many_channels(each, loads) for each, loads in reads.items()):
        return False
    if any(_is_sampled(at, each) for each, at in places):
        # Computes only the pixels that are read, however few those are.
        return _is_pointwise(stage)
    if source := _only_source(stage):
        cost += _cost(source)  # One of the two is local, and the later leaves less to repeat.
    # Results that are computed together, such as two gradients, share the loads of what is inlined.
    shared = len(places) - 1 if all(len(each.elements) > 1 for each in reads) else 0
    return (len(places) - 1) * cost - shared <= len(places) + local_stage_cost


def _only_source(stage: Stage) -> Stage | None:
    """The stencil whose epilogue the stage is, as the rounding is of a blur's sums."""
    images = [each for each in sources_of(stage) if is_image(each)]
    if len(images) != 1 or not isinstance(source := images[0], Stage) or reduces(source):
        return None
    return source if _is_pointwise(stage) and not _is_pointwise(source) else None


def is_read_at_chosen_rows(stage: Stage, reads: Reads) -> bool:
    """Whether a resize reads a few of a stage's rows for each of its own, so perhaps not all."""
    places = {(each, access.args[:2]) for each, loads in reads.items() for access in loads}
    return (
        len(places) <= MOST_REPEATED_ROWS
        and not reduces(stage)
        and all(
            find(Load, row)
            and loop_variables(row) == {each.axes[0]}
            and loop_variables(column) == set(each.axes[1:2])
            and not _is_sampled((row, column), each)
            for each, (row, column) in places
        )
    )


def _mixes_many_channels(reader: LoopNest, loads: Sequence[Load]) -> bool:
    """Whether inlining would repeat work across channels. A few are unrolled, and share theirs."""
    if all(map(is_narrow, reader.axes[2:])):
        return any(not loop_variables(*access.args) <= set(reader.axes) for access in loads)
    return any(access.args[2:] != reader.position[2:] for access in loads)


def _is_sampled(place: Sequence[Expr], reader: LoopNest) -> bool:
    """Whether the column comes from a table or a formula, as in a resize or a warp."""
    return any(
        isinstance(node, Load | Cast) and not node.free.isdisjoint(reader.axes)
        for node in walk(place[1])
    )


def _is_pointwise(stage: Stage) -> bool:
    """Whether a stage reads every source stage at one pixel, and every input at just a few.

    The few are for formats whose luma and chroma lie apart.
    """
    places = {(a.tensor, a.args[:2]) for a in find(Load, stage.body) if is_image(a.tensor)}
    counts = Counter(tensor for tensor, _ in places)
    return all(
        n <= (1 if isinstance(t, Stage) else MOST_PLACES_IN_AN_INPUT) for t, n in counts.items()
    )


def _cost(stage: Stage) -> int:
    """The operations in an element, with those of the pointwise stages that are inlined with it."""

    def inlined_with(tensor: Stage) -> list[Stage]:
        sources = sources_of(tensor)
        return [s for s in sources if isinstance(s, Stage) and _is_pointwise(s) and not reduces(s)]

    def own_cost(tensor: Stage) -> int:
        nodes = [n for n in outside_reductions(tensor.body) if n.dtype not in (INDEX, BOOL)]
        loads = sum(isinstance(node, Load) for node in nodes)
        return sum(map(_cost_of_node, nodes)) + max(loads - 1, 0)

    return sum(map(own_cost, postorder([stage], inlined_with)))


def _cost_of_node(node: Expr) -> int:
    if isinstance(node, Op):
        return _SLOW_ON_FLOATS.get(node.name, 1) if node.dtype.is_float else 1
    return 100 if isinstance(node, LoopExpr) else 0
