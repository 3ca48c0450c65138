"""Rewrites that keep vector code to whole, consecutive loads and stores."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from foveal.backends.lowering.loops.axes import StripMining, lane_numbers, power_of_two_below
from foveal.backends.lowering.loops.writes import Write, Writes, expressions_of, transformed
from foveal.ir.arithmetic import fold_lanes, op, shuffle, splat
from foveal.ir.expr import Axis, Const, Expr, Linear, Load, Ramp, Reduce
from foveal.ir.index import as_extent, as_index, known, split, weighted_sum, without_term
from foveal.ir.tensor import Tensor, load, reduce_over
from foveal.ir.traverse import find, replace, substitute

WIDEST_STRIDE = 8
"""The stride beyond which loading everything in between costs more than a gather."""


def first_offset(access: Load) -> Expr | None:
    """The offset of a load's first lane, or `None` for a gather. A word spans several elements."""
    return consecutive_from(access.args[0], access.dtype.size // access.tensor.dtype.size)


def is_gather(node: Expr) -> bool:
    """Whether a node is a vector load of elements that are not consecutive."""
    return isinstance(node, Load) and first_offset(node) is None


def consecutive_from(offset: Expr, step: int = 1) -> Expr | None:
    """The first lane's offset, if the others follow it `step` apart."""
    if offset.lanes == 1:
        return offset
    if not isinstance(offset, Linear):
        return as_index(0) if isinstance(offset, Ramp) and step == 1 else None
    varying = [place for place, term in enumerate(offset.args) if term.lanes > 1]
    is_ramp = len(varying) == 1 and type(offset.args[varying[0]]) is Ramp
    is_even = is_ramp and offset.weights[varying[0]] == step
    return without_term(offset, varying[0]) if is_even else None


def varying_part(offset: Expr) -> Expr:
    """The terms of an offset that differ from lane to lane."""
    return weighted_sum((term, w) for term, w in split(offset)[0].items() if term.lanes > 1)


def lane_pattern(offset: Expr) -> tuple[Expr, list[int]] | None:
    """A vector of offsets as a scalar base and a constant for each lane, if it has that form."""
    varying = varying_part(offset) + split(offset)[1]
    if varying.free or find(Load, varying):
        return None
    return offset - varying, list(_lane_values(varying))


@functools.lru_cache(maxsize=256)
def _lane_values(varying: Expr) -> tuple[int, ...]:
    ramp = Ramp(varying.lanes)
    lanes = [replace(varying, {ramp: Const(lane, ramp.dtype)}) for lane in range(ramp.lanes)]
    return tuple(int(lane.bounds[0]) for lane in lanes)


def with_whole_loads(writes: Writes) -> Writes:
    """Replaces strided loads, such as one channel of RGB, by shuffles of consecutive ones."""
    neighbours: dict[tuple[Tensor, Expr, int], dict[Load, list[int]]] = {}
    for access in find(Load, *expressions_of(writes)):
        (offset,) = access.args
        if is_gather(access) and access.dtype is access.tensor.dtype:
            pattern = lane_pattern(offset)
            if pattern and max(pattern[1]) - min(pattern[1]) < WIDEST_STRIDE * access.lanes:
                key = (access.tensor, pattern[0], access.lanes)
                neighbours.setdefault(key, {})[access] = pattern[1]
    shuffles: dict[Load, Expr] = {}
    for (tensor, base, lanes), patterns in neighbours.items():
        for cluster in _clusters(patterns, (WIDEST_STRIDE + 1) * lanes):
            shuffles.update(_from_shared_loads(tensor, base, lanes, cluster))
    return transformed(writes, lambda expr: replace(expr, shuffles)) if shuffles else writes


def _clusters(patterns: dict[Load, list[int]], reach: int) -> list[dict[Load, list[int]]]:
    clusters: list[dict[Load, list[int]]] = []
    first = 0
    for access, picks in sorted(patterns.items(), key=lambda item: min(item[1])):
        if not clusters or max(picks) - first >= reach:
            clusters.append({})
            first = min(picks)
        clusters[-1][access] = picks
    return clusters


def _from_shared_loads(
    tensor: Tensor, base: Expr, lanes: int, patterns: dict[Load, list[int]]
) -> dict[Load, Expr]:
    """A shuffle of shared, consecutive loads for each strided one.

    They load only what lies between elements that were asked for, and so stay in bounds.
    """
    first = min(map(min, patterns.values()))
    span = max(map(max, patterns.values())) - first + 1
    blocks = StripMining(span, min(lanes, power_of_two_below(span)))
    starts = [known(blocks.start(block)) for block in range(known(blocks.count))]
    numbers = lane_numbers(blocks.size)
    chunks = tuple(load(tensor, (base + first + start + numbers,)) for start in starts)

    def lane_of(offset: int) -> int:
        block = offset // blocks.size
        return block * blocks.size + offset - starts[block]

    return {
        access: shuffle(chunks, tuple(lane_of(offset - first) for offset in picks))
        for access, picks in patterns.items()
    }


def with_whole_stores(writes: Writes) -> Writes:
    """Joins strided writes that together fill a stretch of memory, such as R, G and B."""
    groups: dict[object, list[tuple[Write, list[int]]]] = {}
    for write in writes:
        pattern = lane_pattern(write.offset) if consecutive_from(write.offset) is None else None
        key = (write.tensor, pattern[0]) if pattern else write
        groups.setdefault(key, []).append((write, pattern[1] if pattern else []))
    return [write for group in groups.values() for write in _interleaved(group)]


def _interleaved(group: Sequence[tuple[Write, list[int]]]) -> Writes:
    writes, offsets = [write for write, _ in group], [o for _, picks in group for o in picks]
    if not offsets or sorted(offsets) != list(range(min(offsets), min(offsets) + len(offsets))):
        return writes
    lanes = writes[0].offset.lanes
    pattern = lane_pattern(writes[0].offset)
    assert pattern is not None
    order = tuple(sorted(range(len(offsets)), key=offsets.__getitem__))
    values = tuple(splat(write.value, lanes) for write in writes)
    start = pattern[0] + min(offsets) + Ramp(lanes)
    return [
        Write(writes[0].tensor, start + done, shuffle(values, order[done : done + lanes]))
        for done in range(0, len(offsets), lanes)
    ]


def transposed(vectors: Sequence[Expr], lanes: int = 1) -> Sequence[Expr]:
    """The squares that some vectors hold, transposed. Each element takes so many `lanes`.

    It interleaves the list's two halves, once for each bit of its length.
    """
    side, height = len(vectors), vectors[0].lanes // lanes
    halves = [
        [n // side * side + start + n % side // 2 + n % 2 * height for n in range(height)]
        for start in (0, side // 2)
    ]
    orders = [tuple(word * lanes + n for word in half for n in range(lanes)) for half in halves]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [shuffle(pair, picks) for pair in pairs for picks in orders]
    return vectors


def vectorise_reduction(reduction: Reduce, lanes: int, shared: dict[object, Axis]) -> Expr:
    """The same reduction, vectorised along its last axis. Narrower vectors take the remainder.

    `shared` remembers the new axes, so that reductions that had one loop still have one.
    """
    *outer, last = reduction.axes
    halvings = [lanes >> shift for shift in range(lanes.bit_length())]
    widths = halvings if isinstance(last.extent, int) else dict.fromkeys([lanes, min(lanes, 8), 1])
    total: Expr = reduction.initial
    done, left = as_index(0), as_index(last.extent)
    for width in widths:
        block = shared.setdefault((last, width), Axis(as_extent(left // width), "k"))
        if block.extent != 0:
            step = done + block * width + lane_numbers(width)
            term = splat(substitute(reduction.term, {last: step}), width)
            part = reduce_over(reduction.kind, [*outer, block], term)
            total = op(reduction.kind, total, fold_lanes(reduction.kind, part))
        done, left = done + left // width * width, left % width
    return total
