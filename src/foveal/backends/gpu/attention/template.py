"""Attention's kernel: a work-group takes a block of queries through all the keys that they see."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np

from foveal.backends.gpu.attention.products import (
    BlockOperands,
    BlockProducts,
    MatrixProducts,
    PlainProducts,
)
from foveal.backends.gpu.attention.splits import KeySplits
from foveal.backends.gpu.attention.tilings import (
    RUN,
    AttentionProblem,
    AttentionTiling,
    ranked_tilings,
)
from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.mma_atoms import MatrixAtom, MmaAtom
from foveal.backends.gpu.gemm.operand_loads import Prefetcher
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.normalisation import normalisation_kernels
from foveal.backends.gpu.operations import max_number
from foveal.backends.gpu.work_items import query_local_id
from foveal.backends.lowering.attention import Attention
from foveal.backends.lowering.loops.axes import StripMining, ceil_divide, fuse_axes, lane_numbers
from foveal.backends.lowering.loops.summation import Carries, most_steps
from foveal.backends.lowering.loops.writes import Write, emit, run_reductions, substitute_writes
from foveal.core.dtypes import FLOAT16, INDEX, INT32
from foveal.core.matrix_instructions import MMA_SYNC
from foveal.ir.arithmetic import (
    cast,
    const,
    equal,
    maximum,
    minimum,
    select,
    splat,
    split_lanes,
)
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Cast, Const, Expr, Extent, Load, Var
from foveal.ir.index import as_index, known, volume
from foveal.ir.traverse import find, hinted, substitute

FEWEST_QUERIES_FOR_A_BLOCK = 5
"""With fewer, as in decoding, a block's rows are the heads that share their keys."""

MOST_GROUPED_HEADS = 16

_LEAST_LENGTH_HINT = 256
"""Large tiles cost a short sequence little, while small ones cost a long one much."""

_ITEMS_TO_MERGE = 16
"""The work-items that share a result's splits, which are merged only when results are few."""


def attention_kernels(
    attention: Attention, capabilities: Capabilities
) -> Iterator[tuple[Candidates, Expr]]:
    """Each kernel that the extents may call for, in order, and the condition for running it."""
    are_many = as_index(attention.query.extent) >= FEWEST_QUERIES_FOR_A_BLOCK
    few = attention.by_grouped_heads(MOST_GROUPED_HEADS)
    for form, condition in ((few, ~are_many), (attention, are_many)):
        if condition.bounds[1]:
            splits = KeySplits(form, capabilities)
            yield _candidates(form, splits, capabilities), condition
            if splits.are_several.bounds[1]:
                for merging in normalisation_kernels(splits.merging, capabilities, _ITEMS_TO_MERGE):
                    yield merging, condition & splits.are_several


def _candidates(attention: Attention, splits: KeySplits, capabilities: Capabilities) -> Candidates:
    queries, keys = (
        max(hinted(axis.extent), _LEAST_LENGTH_HINT * isinstance(axis.extent, Expr))
        for axis in (attention.query, attention.key)
    )
    parts = hinted(splits.axis.extent)
    operands = attention.queries, attention.keys, attention.values
    are_halves = all(isinstance(x, Cast) and x.args[0].dtype is FLOAT16 for x in operands)
    problem = AttentionProblem(
        batch=hinted(volume(axis.extent for axis in attention.batch)) * parts,
        queries=queries,
        keys=ceil_divide(keys, parts),
        depth=known(attention.depth.extent),
        columns=known(attention.column.extent),
        size=attention.product.dtype.size,
        has_matrices=are_halves and capabilities.has(MMA_SYNC[FLOAT16].name),
    )

    def lower(tiling: AttentionTiling) -> GpuKernel:
        return _AttentionKernel(attention, splits, tiling).lower(capabilities)

    tilings = ranked_tilings(problem, capabilities)
    return {str(tiling): functools.partial(lower, tiling) for tiling in tilings}


def _run_of(operand: Expr, axis: Axis, first: Extent, lanes: int) -> Expr:
    """So many lanes of an operand along an axis, from a multiple of that on. Zeros pad it."""
    extent, start = known(axis.extent), as_index(first)
    if extent % lanes:
        wanted = start + lane_numbers(lanes)
        place = minimum(wanted, extent - 1)
    else:
        wanted, place = start, minimum(start, extent - lanes) + lane_numbers(lanes)
    return select(wanted < extent, substitute(operand, {axis: place}), 0)


class _AttentionKernel:
    """Writes the kernel for one tiling. A block of keys takes two barriers, or three."""

    def __init__(self, attention: Attention, splits: KeySplits, tiling: AttentionTiling) -> None:
        self._attention, self._splits, self._tiling = attention, splits, tiling
        self._builder = builder = Builder()
        blocks = Axis(StripMining(attention.query.extent, tiling.block_rows).count)
        self._task, position = fuse_axes([blocks, *attention.batch, splits.axis])
        builder.query(self._task, "group_id", 0)
        self._local_id = query_local_id(builder, tiling.size)
        for axis, place in position.items():
            builder.define(axis, place)
        # Under a causal mask the last queries take longest, and so they start first.
        self._top = (blocks.extent - 1 - blocks) * tiling.block_rows
        self._first, self._end = self._keys_seen()
        self._last = builder.let(maximum(self._end - 1, 0), within=attention.key)
        self._block = Axis(StripMining(attention.key.extent, tiling.block_keys).count + 1)

    def lower(self, capabilities: Capabilities) -> GpuKernel:
        self._attend()
        sized = dataclasses.replace(capabilities, group_size=self._tiling.size)
        return GpuKernel(self._builder.finish(), sized, self._task.extent, cooperates=True)

    def _query(self, row: Extent) -> Expr:
        """The query in a row of the block. Rows beyond the last query repeat it."""
        return maximum(minimum(self._top + row, self._attention.query.extent - 1), 0)

    def _key(self, number: Extent) -> tuple[Expr, Expr]:
        """A key of the current block, or else the last that is seen, and whether it is its own."""
        wanted = self._first + self._block * self._tiling.block_keys + number
        return minimum(wanted, self._last), wanted < self._end

    def _keys_seen(self) -> tuple[Expr, Expr]:
        """The range of this split's keys outside which the block's queries see none."""
        builder, attention, size = self._builder, self._attention, self._tiling.size
        keys, split = as_index(attention.key.extent), self._splits.axis
        share = (keys + split.extent - 1) // split.extent
        edges = [minimum(share * (split + n), keys) for n in range(2)]
        if split.extent == 1:
            edges = [as_index(0), keys]
        sees = attention.is_seen_by_any(self._query, self._tiling.block_rows)
        if not isinstance(sees, Const):
            (start, stop), found = edges, builder.allocate(2, INT32, shared=True)
            first, end = (builder.variable(cast(each, INT32)) for each in (stop, start))
            with builder.if_(equal(self._local_id, 0)):
                emit(builder, [Write(found, as_index(0), first), Write(found, as_index(1), end)])
            builder.call("barrier")
            with builder.loop(0, StripMining(stop - start, size).count) as step:
                key = minimum(start + step * size + self._local_id, stop - 1)
                key = builder.let(key, within=attention.key)
                (is_seen,) = run_reductions(builder, [substitute(sees, {attention.key: key})])
                builder.assign(first, select(is_seen, minimum(first, cast(key, INT32)), first))
                builder.assign(end, select(is_seen, cast(key + 1, INT32), end))
            builder.atomic("min", found, 0, first)
            builder.atomic("max", found, 1, end)
            builder.call("barrier")
            edges = [cast(found[as_index(n)], INDEX) for n in range(2)]
        first_key, end_key = (builder.let(each, within=Axis(keys + 1)) for each in edges)
        return first_key, end_key

    def _products(self) -> tuple[BlockProducts, MmaAtom]:
        attention, is_matrix = self._attention, self._tiling.is_matrix
        operands = attention.queries, attention.keys, attention.values
        queries, keys, values = (each.args[0] if is_matrix else each for each in operands)

        def read_queries(row: Extent, first: Extent, lanes: int) -> Expr:
            run = _run_of(queries, attention.depth, first, lanes)
            return substitute(run, {attention.query: self._query(row)})

        def read_keys(number: Extent, first: Extent, lanes: int) -> Expr:
            run = _run_of(keys, attention.depth, first, lanes)
            return substitute(run, {attention.key: self._key(number)[0]})

        def read_values(number: Extent, first: Extent, lanes: int) -> Expr:
            run, (key, is_own) = _run_of(values, attention.column, first, lanes), self._key(number)
            return select(is_own, substitute(run, {attention.key: key}), 0)

        extents = known(attention.depth.extent), known(attention.column.extent)
        block = BlockOperands(read_queries, read_keys, read_values, *extents)
        zero = const(0, attention.product.dtype)
        atom = (MatrixAtom if is_matrix else MmaAtom)(queries, keys, zero)
        kind = MatrixProducts if is_matrix else PlainProducts
        return kind(self._builder, atom, self._tiling, block, self._local_id), atom

    def _attend(self) -> None:
        builder, dtype, block = self._builder, self._attention.product.dtype, self._block
        products, atom = self._products()
        lowest = const(np.finfo(dtype.numpy).min, dtype)
        peaks = [builder.variable(lowest, "peak") for _ in products.rows]
        totals = [builder.variable(const(0, dtype), "total") for _ in products.rows]
        per_run = max(int(atom.longest_run) // self._tiling.block_keys, 1)
        runs = ceil_divide(most_steps([block]) - 1, per_run)
        carries = Carries(builder, [*products.sums, *totals] if runs > 1 else [], runs)
        prefetcher = Prefetcher(builder, block)
        key_copies = [
            each._replace(value=prefetcher.hold(each.value, {})) for each in products.key_copies
        ]
        count = StripMining(maximum(self._end - self._first, 0), self._tiling.block_keys).count
        with builder.loop(0, count, block):
            # Each operand's loads start a barrier before they are needed.
            emit(builder, key_copies)
            for access in find(Load, *(each.value for each in products.value_copies)):
                builder.let(access)
            builder.call("barrier")
            scores = self._scores(products)
            emit(builder, products.value_copies)
            prefetcher.keep(prefetcher.load(block + 1))
            highest = self._across_rows(products, max_number, scores)
            factors, powers = [], []
            for peak, total, own, top in zip(peaks, totals, scores, highest, strict=True):
                latest = builder.let(max_number(peak, top))  # A NaN comes by its power.
                factors.append(builder.let(products.power(peak - latest)))
                powers.append([builder.let(products.power(each - latest)) for each in own])
                carries.scale(total, factors[-1])
                builder.assign(total, total + functools.reduce(Expr.__add__, powers[-1]))
                builder.assign(peak, latest)
            for each in zip(products.sums, products.factors(factors), strict=True):
                carries.scale(*each)
            products.accumulate(powers)
            if runs > 1:
                with builder.if_(equal((block + 1) % per_run, 0)):
                    carries.carry()
        builder.call("barrier")
        whole = self._across_rows(products, Expr.__add__, [[carries.total(t)] for t in totals])
        self._store(products, products.results(carries.total), whole, peaks)

    def _scores(self, products: BlockProducts) -> list[list[Expr]]:
        attention = self._attention

        def score(row: Expr, number: Expr, product: Expr) -> Expr:
            key, is_own = self._key(number)
            at = {attention.query: self._query(row), attention.key: key, attention.product: product}
            return self._builder.let(select(is_own, substitute(attention.score, at), -math.inf))

        return [
            [score(row, *each) for each in zip(products.keys, own, strict=True)]
            for row, own in zip(products.rows, products.products(), strict=True)
        ]

    def _across_rows(
        self,
        products: BlockProducts,
        combine: Callable[[Expr, Expr], Expr],
        terms: Sequence[Sequence[Expr]],
    ) -> list[Expr]:
        """The terms of each row, combined over all the work-items that share it."""
        builder, tile = self._builder, products.tiles["peaks"]
        for row, own in zip(products.rows, terms, strict=True):
            emit(builder, [tile.write(row, products.seat, functools.reduce(combine, own))])
        builder.call("barrier")
        lanes = min(RUN, tile.width)

        def whole(row: Expr) -> Expr:
            runs = (tile.read(row, first, lanes) for first in range(0, tile.width, lanes))
            return functools.reduce(combine, split_lanes(functools.reduce(combine, runs), 1))

        return [builder.let(whole(row)) for row in products.rows]

    def _store(
        self,
        products: BlockProducts,
        weighted: Sequence[Sequence[Expr]],
        totals: Sequence[Expr],
        peaks: Sequence[Expr],
    ) -> None:
        """Emits the writes of the result, or of one split's part of it."""
        builder, attention, splits = self._builder, self._attention, self._splits
        columns = known(attention.column.extent)

        def store(by_column: Write, *by_row: Write) -> None:
            for number, row in enumerate(products.rows):
                at: dict[Var, Expr] = {attention.query: self._query(row)}
                at |= {attention.total: totals[number], splits.peak: peaks[number]}
                is_own = self._top + row < attention.query.extent
                if by_row:
                    with builder.if_(is_own & equal(products.seat, 0)):
                        emit(builder, substitute_writes(by_row, at))
                for vector, rows in enumerate(weighted):
                    lanes = math.gcd(rows[number].lanes, columns)
                    for part, sums in enumerate(split_lanes(rows[number], lanes)):
                        first = products.column(vector) + part * lanes
                        column = minimum(first, columns - lanes) + lane_numbers(lanes)
                        own = {attention.column: column, attention.weighted: splat(sums, lanes)}
                        with builder.if_(is_own & (first < columns)):
                            emit(builder, substitute_writes([by_column], at | own))

        for condition, writes in (
            (splits.are_several, splits.writes),
            (~splits.are_several, [attention.write]),
        ):
            if condition.bounds[1]:
                with nullcontext() if isinstance(condition, Const) else builder.if_(condition):
                    store(*writes)
