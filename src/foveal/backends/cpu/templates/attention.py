"""The attention template: an online softmax over blocks of keys, as in FlashAttention.

A task takes some queries through all the keys that they see. A block's scores lie in scratch
memory, a row for each key with a lane for each query, so the softmax needs no horizontal step.
Keys and values are read where they lie.

It has two forms, which differ in how they find the scores. For many queries those are register
tiles of an outer product. For a few, as in decoding, they are dot products, and a task takes the
heads that share their keys.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK, THREADS, WORKER
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import ACCUMULATORS_IN_FLIGHT, CACHE_LINE, Target
from foveal.backends.lowering.attention import Attention
from foveal.backends.lowering.loops.axes import (
    StripMining,
    ceil_divide,
    fuse_axes,
    lane_numbers,
    power_of_two_below,
    strides_along,
)
from foveal.backends.lowering.loops.vectors import transposed, vectorise_reduction
from foveal.backends.lowering.loops.writes import (
    Write,
    emit,
    run_reductions,
    substitute_writes,
    unrolled,
)
from foveal.backends.lowering.schedule import KernelVersion
from foveal.backends.lowering.stages import flatten, is_constant, materialised
from foveal.core.dtypes import FLOAT64, INT32, DType
from foveal.ir.arithmetic import (
    cast,
    const,
    equal,
    fold_lanes,
    maximum,
    minimum,
    multiply_add,
    select,
    splat,
)
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Const, Expr, Load, Reduce, Var
from foveal.ir.index import as_index, known, volume
from foveal.ir.intrinsics import exp_up_to_one
from foveal.ir.tensor import Tensor, load, reduce_over
from foveal.ir.traverse import find, hinted, replace, substitute

KEYS_PER_BLOCK = 96

FEWEST_QUERIES_FOR_TILES = 5

FEW_VECTORS_OF_QUERIES = 16
"""The size hint up to which a task's unused lanes would be a large share of the work."""

MOST_GROUPED_HEADS = 8

MOST_PLAIN_BLOCKS = 256
"""The most blocks whose sums are added in float32. More would lose too much by rounding."""

INSTRUCTIONS_PER_POWER = 16


def attention_versions(attention: Attention, target: Target) -> list[KernelVersion[CpuLaunch]]:
    """A kernel for many queries and one for few, or just the one that the extents allow."""
    tiled = _ManyQueries(attention, target)
    fits = as_index(attention.query.extent) >= FEWEST_QUERIES_FOR_TILES
    fits &= as_index(attention.key.extent) >= tiled.fewest_keys
    few = _FewQueries(attention.by_grouped_heads(MOST_GROUPED_HEADS), target)
    return [
        KernelVersion(form.launch(), condition)
        for form, condition in ((tiled, fits), (few, ~fits))
        if condition.bounds[1]
    ]


class _Scratch:
    """A matrix that each thread has to itself."""

    def __init__(self, rows: int, columns: int, dtype: DType) -> None:
        per_line = CACHE_LINE // dtype.size
        self._columns, self._size = columns, ceil_divide(rows * columns, per_line) * per_line
        self._tensor = Tensor((THREADS, self._size), dtype)

    def _offset(self, row: Expr | int, column: Expr | int) -> Expr:
        return WORKER * self._size + as_index(row) * self._columns + column

    def at(self, row: Expr | int, column: Expr | int) -> Expr:
        return load(self._tensor, (self._offset(row, column),))

    def write(self, row: Expr | int, column: Expr | int, value: Expr) -> Write:
        return Write(self._tensor, self._offset(row, column), cast(value, self._tensor.dtype))


def _step_cost(rows: int, vectors: int) -> float:
    """About how many instructions one step of a register tile takes."""
    return max(rows * vectors, rows + vectors, ACCUMULATORS_IN_FLIGHT) + 0.25 * (rows + vectors)


def _fits(rows: int, vectors: int, target: Target) -> bool:
    registers = target.instructions.registers
    return rows * vectors + min(rows, vectors) + registers // 8 <= registers


def _best_tile(heights: Sequence[int], vectors: int, target: Target) -> tuple[int, int]:
    """The rows and vectors of the cheapest tile, for a matrix that is so many vectors wide."""
    tiles = (t for t in itertools.product(heights, range(1, vectors + 1)) if _fits(*t, target))
    return min(tiles, key=lambda t: ceil_divide(vectors, t[1]) * _step_cost(*t) / t[0])


class _OnlineSoftmax(ABC):
    """The loops of one form. A task has `height` queries, in vectors of `lanes`."""

    fewest_keys = 1
    """The fewest keys that `_score` can take at once."""

    def __init__(self, attention: Attention, target: Target, height: int, lanes: int) -> None:
        self._attention, self._target, self._builder = attention, target, Builder()
        self._dtype = dtype = attention.product.dtype
        self._height, self._lanes = height, lanes
        self._vectors = [at + lane_numbers(lanes) for at in range(0, height, lanes)]
        self._block = Axis(StripMining(attention.query.extent, height).count)
        self._scores = _Scratch(KEYS_PER_BLOCK, len(self._vectors) * lanes, dtype)

        columns = known(attention.column.extent)
        self._columns = StripMining(columns, min(target.lanes(dtype), power_of_two_below(columns)))
        heights = [n for n in range(1, height + 1) if not height % n]
        self._tile = _best_tile(heights, known(self._columns.count), target)
        self._column_blocks = Axis(ceil_divide(known(self._columns.count), self._tile[1]))
        is_long = attention.key.bounds[1] >= MOST_PLAIN_BLOCKS * KEYS_PER_BLOCK
        self._sum_type = FLOAT64 if is_long else dtype
        self._slots = known(self._column_blocks.extent) * self._tile[1]
        self._sums = _Scratch(height, self._slots * self._columns.size, self._sum_type)
        self._factors = _Scratch(1, len(self._vectors) * lanes, self._sum_type)

    def launch(self) -> CpuLaunch:
        attention, builder = self._attention, self._builder
        task, position = fuse_axes([*attention.batch, self._block])
        with builder.loop(FIRST_TASK, END_TASK, task):
            for axis, place in position.items():
                builder.define(axis, place)
            self._attend()
        per_score = known(attention.depth.extent + attention.column.extent) + INSTRUCTIONS_PER_POWER
        scores = volume([task.extent, self._height, attention.key.extent])
        cost = scores * per_score // self._target.lanes(self._dtype)
        return CpuLaunch(builder.finish(), self._target, task.extent, cost)

    def _query(self, row: Expr | int) -> Expr:
        """The query in a row of the task. Rows beyond the last query repeat it."""
        return minimum(self._block * self._height + row, self._attention.query.extent - 1)

    @property
    def _rows(self) -> Expr:
        """How many queries the task has."""
        left = self._attention.query.extent - self._block * self._height
        return maximum(minimum(left, self._height), 1)

    def _attend(self) -> None:
        builder, lanes = self._builder, self._lanes
        self._prepare()
        with builder.loop(0, self._rows) as row, builder.loop(0, self._slots) as slot:
            emit(builder, [self._sums.write(row, self._slot(slot), const(0, self._sum_type))])
        lowest = const(np.finfo(self._dtype.numpy).min, self._dtype)
        peaks = [builder.variable(splat(lowest, lanes), "peak") for _ in self._vectors]
        zero = splat(const(0, self._sum_type), lanes)
        totals = [builder.variable(zero, "total") for _ in self._vectors]
        first, end = self._keys_seen()
        with builder.loop(0, StripMining(end - first, KEYS_PER_BLOCK).count) as number:
            start = builder.let(first + number * KEYS_PER_BLOCK, within=self._attention.key)
            count = Var("count", bounds=(1, KEYS_PER_BLOCK))
            builder.define(count, minimum(end - start, KEYS_PER_BLOCK))
            origin = self._score(start, count)
            self._exponentiate(start - origin, count, peaks, totals)
            self._accumulate(start, count, origin)
        emit(
            builder,
            [self._factors.write(0, *each) for each in zip(self._vectors, totals, strict=True)],
        )
        self._finish()

    def _slot(self, number: Expr) -> Expr:
        """The place of a vector of columns among the sums, where none overlaps another."""
        return number * self._columns.size + lane_numbers(self._columns.size)

    def _column(self, number: Expr) -> Expr:
        return self._columns.start(number) + lane_numbers(self._columns.size)

    def _keys_seen(self) -> tuple[Expr, Expr]:
        """The range of keys outside which the task's queries see none."""
        builder, attention = self._builder, self._attention
        every = as_index(0), as_index(attention.key.extent)
        if isinstance(is_seen := attention.is_seen, Const):
            return every
        first, end = map(builder.variable, every)
        row = Axis(self._height if attention.query in is_seen.free else 1)
        sees = cast(substitute(is_seen, {attention.query: self._query(row)}), INT32)
        lanes = min(self._target.lanes(INT32), power_of_two_below(int(attention.key.bounds[1]) + 1))
        for (edge, direction), step in itertools.product([(end, -1), (first, 1)], {lanes: 0, 1: 0}):
            goes_on = builder.variable(end - first >= step)
            with builder.while_(goes_on):
                start = Var("key", bounds=(0, attention.key.bounds[1] + 1 - step))
                builder.define(start, edge + min(direction, 0) * step)
                seen = substitute(sees, {attention.key: start + lane_numbers(step)})
                (by_any,) = run_reductions(builder, [reduce_over("max", [row], seen)])
                is_hidden = builder.let(equal(fold_lanes("max", by_any), 0))
                builder.assign(edge, select(is_hidden, edge + direction * step, edge))
                builder.assign(goes_on, is_hidden & (end - first >= step))
        bounds = 0, attention.key.bounds[1] + 1
        builder.define(fixed_first := Var("first", bounds=bounds), first)
        builder.define(fixed_end := Var("end", bounds=bounds), end)
        return fixed_first, fixed_end

    def _prepare(self) -> None:  # noqa: B027
        """Emits what a task does before its first block."""

    @abstractmethod
    def _score(self, start: Expr, count: Expr) -> Expr:
        """Emits the scores of so many keys, and returns the key that the scratch starts with."""

    def _exponentiate(
        self, skipped: Expr, count: Expr, peaks: Sequence[Var], totals: Sequence[Var]
    ) -> None:
        """Turns a block's scores into powers, and stores the factors that rescale earlier ones."""
        builder, row = self._builder, Axis(KEYS_PER_BLOCK)
        earlier = [builder.let(peak) for peak in peaks]
        with builder.loop(skipped, skipped + count, row):
            for vector, peak in zip(self._vectors, peaks, strict=True):
                score = self._scores.at(row, vector)
                builder.assign(peak, select(score > peak, score, peak))  # NaN comes by its power.
        latest = [builder.let(peak) for peak in peaks]
        own = [builder.variable(splat(const(0, self._dtype), self._lanes)) for _ in peaks]
        with builder.loop(skipped, skipped + count, row):
            for vector, new, part in zip(self._vectors, latest, own, strict=True):
                power = builder.let(exp_up_to_one(self._scores.at(row, vector) - new))
                builder.assign(part, part + power)
                emit(builder, [self._scores.write(row, vector, power)])
        for vector, old, new, total, part in zip(
            self._vectors, earlier, latest, totals, own, strict=True
        ):
            factor = builder.let(cast(exp_up_to_one(old - new), self._sum_type))
            builder.assign(total, multiply_add(total, factor, cast(part, self._sum_type)))
            emit(builder, [self._factors.write(0, vector, factor)])

    def _accumulate(self, start: Expr, count: Expr, origin: Expr) -> None:
        """Adds a block's weighted values to the rescaled sums, a register tile at a time."""
        builder, attention = self._builder, self._attention
        row, vector, step = Axis(self._tile[0]), Axis(self._tile[1]), Axis(count, "k")
        with (
            builder.loop(0, self._column_blocks.extent) as block,
            builder.loop(0, StripMining(self._rows, self._tile[0]).count) as tile,
        ):
            own_row, slot = tile * row.extent + row, block * vector.extent + vector
            at = {attention.key: start + step, attention.column: self._column(slot)}
            term = self._scores.at(start - origin + step, own_row) * substitute(
                attention.values, at
            )
            added = cast(Reduce("add", (step,), term, const(0, self._dtype)), self._sum_type)
            earlier = self._sums.at(own_row, self._slot(slot))
            total = multiply_add(earlier, self._factors.at(0, own_row), added)
            write = self._sums.write(own_row, self._slot(slot), total)
            sides = sorted((row, vector), key=lambda axis: -known(axis.extent))
            emit(builder, unrolled([write], *sides), KEYS_PER_BLOCK)

    def _finish(self) -> None:
        builder, attention = self._builder, self._attention
        with builder.loop(0, self._rows) as row:
            total = builder.let(cast(self._factors.at(0, row), self._dtype))
            with builder.loop(0, self._columns.count) as slot:
                values: dict[Var, Expr] = {
                    attention.query: self._query(row),
                    attention.column: self._column(slot),
                    attention.weighted: cast(self._sums.at(row, self._slot(slot)), self._dtype),
                    attention.total: total,
                }
                emit(builder, substitute_writes([attention.write], values))


class _FewQueries(_OnlineSoftmax):
    """The form whose scores are dot products, with vectors along the depth."""

    def __init__(self, attention: Attention, target: Target) -> None:
        heads = known(attention.query.extent)
        lanes = min(power_of_two_below(2 * heads - 1), target.lanes(attention.product.dtype))
        super().__init__(attention, target, heads, lanes)

    def _score(self, start: Expr, count: Expr) -> Expr:
        attention, row = self._attention, Axis(len(self._vectors) * self._lanes)
        products = reduce_over("add", [attention.depth], attention.queries * attention.keys)
        assert isinstance(products, Reduce)
        product = vectorise_reduction(products, self._target.lanes(self._dtype), {})
        with self._builder.loop(0, count) as step:
            at = {attention.query: self._query(row), attention.key: start + step}
            score = substitute(substitute(attention.score, {attention.product: product}), at)
            emit(self._builder, unrolled([self._scores.write(step, row, score)], row))
        return start


class _ManyQueries(_OnlineSoftmax):
    """The form whose scores are tiles of keys by vectors of queries, which it first transposes."""

    def __init__(self, attention: Attention, target: Target) -> None:
        lanes, most_keys = target.lanes(attention.product.dtype), int(attention.key.bounds[1]) + 1
        heights = [n for n in range(1, min(most_keys, 12) + 1) if not KEYS_PER_BLOCK % n]
        vectors = ceil_divide(hinted(attention.query.extent), lanes)
        if isinstance(attention.query.extent, Expr) and vectors <= FEW_VECTORS_OF_QUERIES:
            vectors = min(vectors, 2)  # At other lengths, less of the last task is then idle.
        self._keys_per_tile, width = _best_tile(heights, vectors, target)
        keys, values = (
            each if isinstance(each, Load) else flatten(materialised(each, order))
            for each, order in (
                (attention.keys, [*attention.batch, attention.key, attention.depth]),
                (attention.values, [*attention.batch, attention.key, attention.column]),
            )
        )
        if strides_along(attention.column, values) != {1}:
            values = flatten(
                materialised(values, [*attention.batch, attention.key, attention.column])
            )
        super().__init__(attention._replace(keys=keys, values=values), target, width * lanes, lanes)
        self._queries = _Scratch(known(attention.depth.extent), self._height, self._dtype)
        self._masks = [
            each
            for each in find(Load, attention.score)
            if {attention.query, attention.key} <= each.free
        ]
        is_transposed = not is_constant(*(each.tensor for each in self._masks))
        self.fewest_keys = max(self._keys_per_tile, lanes * is_transposed)

    def _transpose(
        self, into: _Scratch, value: Expr, along: Axis, start: Expr, count: Expr | int
    ) -> None:
        """Stores a value for each query, and for so many positions `along` an axis from `start`."""
        builder, query, lanes = self._builder, self._attention.query, self._lanes
        side = lanes if as_index(count).bounds[0] >= lanes else 1
        with (
            builder.loop(0, len(self._vectors)) as vector,
            builder.loop(0, StripMining(count, side).count) as square,
        ):
            top, left = vector * lanes, StripMining(count, side).start(square)
            if side == 1:
                at = {query: self._query(top + lane_numbers(lanes)), along: start + left}
                columns: Sequence[Expr] = [substitute(value, at)]
            else:
                run = substitute(value, {along: start + left + lane_numbers(side)})
                rows = (substitute(run, {query: self._query(top + n)}) for n in range(side))
                columns = transposed([splat(row, side) for row in rows])
            place = top + lane_numbers(lanes)
            emit(builder, [into.write(left + n, place, each) for n, each in enumerate(columns)])

    def _prepare(self) -> None:
        attention = self._attention
        depth = attention.depth
        self._transpose(self._queries, attention.queries, depth, as_index(0), known(depth.extent))

    def _score(self, start: Expr, count: Expr) -> Expr:
        builder, attention, fewest = self._builder, self._attention, self.fewest_keys
        # Too short a block is widened, with keys whose scores are then not read.
        origin = builder.let(minimum(start, attention.key.extent - fewest), within=attention.key)
        span = Var("span", bounds=(fewest, KEYS_PER_BLOCK))
        builder.define(span, maximum(start + count - origin, fewest))
        row, vector = Axis(self._keys_per_tile), Axis(len(self._vectors))
        step, place = Axis(KEYS_PER_BLOCK), vector * self._lanes + lane_numbers(self._lanes)
        masks = {each: self._mask(each, origin, span, step, vector) for each in self._masks}
        term = attention.keys * self._queries.at(attention.depth, place)
        at: Mapping[Var, Expr] = {attention.key: origin + step, attention.query: self._query(place)}
        product = reduce_over("add", [attention.depth], term)
        score = substitute(replace(attention.score, masks | {attention.product: product}), at)
        tiles = StripMining(span, self._keys_per_tile)
        with builder.loop(0, tiles.count) as tile:
            writes = [self._scores.write(step, place, score)]
            writes = substitute_writes(writes, {step: tiles.start(tile) + row})
            sides = sorted((row, vector), key=lambda axis: -known(axis.extent))
            emit(builder, unrolled(writes, *sides), known(attention.depth.extent))
        return origin

    def _mask(self, access: Load, origin: Expr, span: Expr, step: Axis, vector: Axis) -> Expr:
        """A load that varies by query and key, from a copy in which the queries are consecutive."""
        attention, lane = self._attention, Axis(self._lanes)
        if is_constant(access.tensor):
            packed = substitute(access, {attention.query: self._query(vector * lane.extent + lane)})
            order = [*attention.batch, self._block, attention.key, vector, lane]
            return substitute(
                flatten(materialised(packed, order)), {lane: lane_numbers(self._lanes)}
            )
        # Lanes of one width take the same shuffles as the queries' do.
        wide = self._dtype if access.dtype.is_float else INT32
        held = access.dtype if access.dtype.size >= wide.size else wide
        copy = _Scratch(KEYS_PER_BLOCK, self._height, held)
        self._transpose(copy, cast(access, held), attention.key, origin, span)
        return cast(copy.at(step, vector * self._lanes + lane_numbers(self._lanes)), access.dtype)
