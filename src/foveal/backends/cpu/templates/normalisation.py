"""The template for norms and softmax: a task takes a row through all its passes, in cache.

Vectors run along the row if that is how memory lies, and otherwise across neighbouring rows.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK, THREADS, WORKER
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import CACHE_LINE, Target
from foveal.backends.cpu.vectorize.vector_body import emit_body
from foveal.backends.cpu.vectorize.vector_loops import VectorLoops
from foveal.backends.cpu.vectorize.widths import operations, with_vectors_along_reductions
from foveal.backends.lowering.loops.axes import (
    StripMining,
    fuse_axes,
    lane_numbers,
    power_of_two_below,
    strides_along,
)
from foveal.backends.lowering.loops.vectors import with_whole_loads
from foveal.backends.lowering.loops.writes import (
    Write,
    run_reductions,
    substitute_writes,
    unroll_reductions,
    unrolled,
)
from foveal.backends.lowering.statistics import Normalisation
from foveal.core.dtypes import BOOL, FLOAT32, INDEX
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Load, Var
from foveal.ir.index import as_index, ravel, stride, volume
from foveal.ir.tensor import Tensor, load
from foveal.ir.traverse import hinted, is_op, postorder, replace, substitute, walk

LONGEST_UNROLLED_ROW = 7
"""A row this short has too few elements for a vector, and is unrolled instead."""

LONGEST_STRIDED_ROW = 1024
"""The most elements of rows that lie side by side. Each takes a line of the cache."""

LONGEST_KEPT_ROW = 2**16


def lower_normalisation(norm: Normalisation, target: Target) -> CpuLaunch | None:
    """The kernel, unless memory lies so that a kernel for each pass would do better."""
    length, terms = volume(axis.extent for axis in norm.along), [s.term for s in norm.statistics]

    def is_dense_along(axes: Sequence[Axis]) -> bool:
        is_written_so = bool(axes) and stride(norm.write.offset, axes[-1]) == 1
        return is_written_so and 1 in strides_along(axes[-1], *terms)

    builder, lanes = Builder(), target.lanes(FLOAT32)
    is_short = isinstance(length, int) and length <= LONGEST_UNROLLED_ROW and bool(norm.across)
    if is_short or (is_dense_along(norm.across) and hinted(length) <= LONGEST_STRIDED_ROW):
        task = _across_rows(builder, norm, target, is_unrolled=is_short)
    elif is_dense_along(norm.along):
        task = _along_rows(builder, norm, target)
    else:
        return None
    passes = [norm.write, *(Write(norm.write.tensor, as_index(0), term) for term in terms)]
    work = sum(operations([each]) + 1 for each in passes)
    cost = volume(axis.extent for axis in norm.across) * length * work // lanes
    return CpuLaunch(builder.finish(), target, task.extent, cost)


def _along_rows(builder: Builder, norm: Normalisation, target: Target) -> Axis:
    """Emits a task for each row."""
    task, position = fuse_axes(norm.across)
    passes = [substitute(each.term, position) for each in norm.statistics]
    (write,) = substitute_writes([norm.write], position)
    passes.append(write.value)

    def store(own: Write) -> None:
        VectorLoops(builder, target, [own], norm.along).run([own], norm.along)

    with builder.loop(FIRST_TASK, END_TASK, task):
        for number, statistic in enumerate(norm.statistics):
            for costly in _worth_keeping(passes[number], passes[number + 1 :], norm.along):
                store(kept := _kept(costly, norm.along))
                reading = {costly: load(kept.tensor, (kept.offset,))}
                passes = [replace(each, reading) for each in passes]
            reduction = [
                Write(write.tensor, as_index(0), statistic.along(norm.along, passes[number]))
            ]
            (vectors,) = with_vectors_along_reductions(reduction, [], target) or reduction
            builder.define(statistic.name, *run_reductions(builder, [vectors.value]))
        store(Write(write.tensor, write.offset, passes[-1]))
    return task


def _worth_keeping(term: Expr, later: Sequence[Expr], along: Sequence[Axis]) -> list[Expr]:
    """The largest parts of a term that later passes need too, and that cost more than a load."""
    if hinted(volume(axis.extent for axis in along)) > LONGEST_KEPT_ROW:
        return []
    needed = {node for node in walk(*later) if node.dtype not in (INDEX, BOOL)}
    shared = needed.intersection(postorder([term], lambda n: () if n in needed else n.args))

    def is_costly(part: Expr) -> bool:
        varying = [node for node in walk(part) if not node.free.isdisjoint(along)]
        loads = sum(isinstance(node, Load) for node in varying)
        return loads > 1 or any(is_op(node, "exp") or is_op(node, "tanh") for node in varying)

    return [node for node in walk(term) if node in shared and is_costly(node)]


def _kept(value: Expr, along: Sequence[Axis]) -> Write:
    """The write of a value to a row of scratch memory, which each thread has to itself."""
    extents, per_line = [axis.extent for axis in along], CACHE_LINE // value.dtype.size
    pitch = (volume(extents) // per_line + 1) * per_line
    return Write(
        Tensor((THREADS, pitch), value.dtype), WORKER * pitch + ravel(along, extents), value
    )


def _across_rows(
    builder: Builder, norm: Normalisation, target: Target, *, is_unrolled: bool
) -> Axis:
    """Emits a task for each vector of rows, or for all of them where they do not fill one."""
    *outer, side = norm.across
    lanes = min(target.lanes(FLOAT32), power_of_two_below(int(side.bounds[1]) + 1))
    vectors = StripMining(side.extent, lanes)
    block = Axis(vectors.count)
    task, position = fuse_axes([*outer, block])

    def rows_at(place: Expr) -> None:
        values: dict[Var, Expr] = dict([*position.items(), (side, place)])
        for statistic in norm.statistics:
            reduction = substitute(statistic.along(norm.along), values)
            if is_unrolled:
                reduction = unroll_reductions(reduction, LONGEST_UNROLLED_ROW)
            (dense,) = with_whole_loads([Write(norm.write.tensor, as_index(0), reduction)])
            values[statistic.name] = builder.let(run_reductions(builder, [dense.value])[0])
        writes = substitute_writes([norm.write], values)
        if is_unrolled:
            emit_body(builder, unrolled(writes, *norm.along), target, is_hot=False)
        else:
            with builder.loops(norm.along):
                emit_body(builder, writes, target, is_hot=False)

    with builder.loop(FIRST_TASK, END_TASK, task):
        if as_index(side.extent).bounds[0] >= lanes:
            rows_at(vectors.start(position[block]) + lane_numbers(lanes))
            return task
        with builder.if_(as_index(side.extent) >= lanes):
            rows_at(builder.let(vectors.start(position[block]), within=side) + lane_numbers(lanes))
        with builder.else_(), builder.loop(0, side.extent) as row:
            rows_at(row)
    return task
