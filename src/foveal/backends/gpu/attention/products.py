"""The two products of a block of attention: queries by keys, and then powers by values."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from foveal.backends.gpu.attention.tilings import (
    RUN,
    SUBGROUP_COLUMNS,
    SUBGROUP_ROWS,
    AttentionTiling,
)
from foveal.backends.gpu.gemm.mma_atoms import MatrixAtom, MmaAtom
from foveal.backends.gpu.operations import rough_exp
from foveal.backends.lowering.loops.axes import ceil_divide, lane_numbers
from foveal.backends.lowering.loops.writes import Write, emit
from foveal.core.dtypes import INT32, DType
from foveal.ir.arithmetic import cast, join_lanes, minimum, shuffle, splat, split_lanes
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.index import as_index, unravel
from foveal.ir.intrinsics import exp

Reader: TypeAlias = Callable[[Extent, Extent, int], Expr]
"""Gives so many lanes of a matrix, from a row and a first column."""


class BlockOperands(NamedTuple):
    """A work-group's queries, and its current keys and values. Columns past the last are zeros."""

    queries: Reader
    keys: Reader
    values: Reader
    depth: int
    columns: int


class LocalTile:
    """A matrix in local memory."""

    def __init__(self, builder: Builder, shape: tuple[int, int, int], dtype: DType) -> None:
        self.rows, self.width, self._pitch = shape
        self._tensor = builder.allocate(self.rows * self._pitch, dtype, shared=True)

    def _offset(self, row: Extent, column: Extent, lanes: int) -> Expr:
        return as_index(row) * self._pitch + column + lane_numbers(lanes)

    def read(self, row: Extent, column: Extent, lanes: int) -> Expr:
        return self._tensor[self._offset(row, column, lanes)]

    def write(self, row: Extent, column: Extent, value: Expr) -> Write:
        offset = self._offset(row, column, value.lanes)
        return Write(self._tensor, offset, cast(value, self._tensor.dtype))

    def dealt_to(self, local_id: Expr, lanes: int) -> Iterator[tuple[Expr, Expr]]:
        """The row and column of each run that a work-item fills. Spare ones repeat the last."""
        shape, size = (self.rows, self.width // lanes), int(local_id.bounds[1]) + 1
        count = shape[0] * shape[1]
        for first in range(0, count, size):
            row, run = unravel(minimum(first + local_id, count - 1), shape)
            yield row, run * lanes

    def copy_of(self, source: Reader, local_id: Expr) -> list[Write]:
        """A work-item's share of the writes that fill the tile."""
        lanes = min(RUN, self.width & -self.width)
        return [self.write(*at, source(*at, lanes)) for at in self.dealt_to(local_id, lanes)]


class BlockProducts(ABC):
    """One work-item's part in the products. Making it emits what comes before the first block."""

    rows: list[Expr]
    keys: list[Expr]
    """The rows and keys of the block whose scores it has."""
    key_copies: list[Write]
    value_copies: list[Write]
    """Its share of staging the current block."""
    sums: list[Var]
    """The accumulators of the weighted values."""

    def __init__(
        self,
        builder: Builder,
        atom: MmaAtom,
        tiling: AttentionTiling,
        operands: BlockOperands,
        local_id: Expr,
    ) -> None:
        self._builder, self._atom, self._tiling, self._operands = builder, atom, tiling, operands
        self._down, self.seat = unravel(local_id, (tiling.down, tiling.across))
        self._vectors, self._lanes = tiling.column_vectors(operands.columns)
        self.tiles = {
            name: LocalTile(
                builder, shape, INT32 if tiling.is_matrix and name in "kv" else atom.initial.dtype
            )
            for name, shape in tiling.local_tiles(operands.depth, operands.columns).items()
        }
        self._by_vector = [
            atom.accumulators(builder, tiling.rows, self._lanes) for _ in range(self._vectors)
        ]
        self.sums = [*itertools.chain(*self._by_vector)]
        self._prepare(local_id)

    def column(self, vector: int) -> Expr:
        """The first column of one of its vectors of the result."""
        return (vector * self._tiling.across + self.seat) * self._lanes

    @abstractmethod
    def _prepare(self, local_id: Expr) -> None:
        """Sets the rows, keys and copies, and emits the loads of the queries."""

    @abstractmethod
    def products(self) -> list[list[Expr]]:
        """Emits the first product, and returns its elements by row and key."""

    @abstractmethod
    def power(self, exponent: Expr) -> Expr:
        """`exp`, as exact as the second product needs it."""

    @abstractmethod
    def factors(self, by_row: Sequence[Expr]) -> list[Expr]:
        """What to multiply each of `sums` by, so as to scale each row by its own factor."""

    @abstractmethod
    def accumulate(self, powers: Sequence[Sequence[Expr]]) -> None:
        """Emits the second product, which adds to `sums`."""

    @abstractmethod
    def results(self, total: Callable[[Var], Expr]) -> list[list[Expr]]:
        """The weighted values by vector and row, given the whole sum of each accumulator."""


class PlainProducts(BlockProducts):
    """Register tiles of multiply-adds. A row's work-items share its powers in local memory."""

    def _prepare(self, local_id: Expr) -> None:
        tiling, operands = self._tiling, self._operands
        self.rows = [row * tiling.down + self._down for row in range(tiling.rows)]
        self.keys = [key * tiling.across + self.seat for key in range(tiling.keys)]
        self._readers = {"q": operands.queries, "k": operands.keys, "v": operands.values}
        copies: dict[str, list[Write]] = {name: [] for name in self._readers}
        for name in tiling.staged:
            copies[name] = self.tiles[name].copy_of(self._readers[name], local_id)
            self._readers[name] = self.tiles[name].read
        emit(self._builder, copies["q"])
        self.key_copies, self.value_copies = copies["k"], copies["v"]

    def products(self) -> list[list[Expr]]:
        builder, atom, read = self._builder, self._atom, self._readers
        by_key = [atom.accumulators(builder, len(self.rows), 1) for _ in self.keys]
        with builder.loop(0, ceil_divide(self._operands.depth, RUN)) as step:

            def run_of(operand: str, row: Expr) -> Expr:
                return splat(builder.let(atom.words(read[operand](row, step * RUN, RUN))), RUN)

            queries = [run_of("q", row) for row in self.rows]
            for key, sums in zip(self.keys, by_key, strict=True):
                atom.accumulate(builder, sums, queries, split_lanes(run_of("k", key), 1))
        return [list(row) for row in zip(*by_key, strict=True)]

    def power(self, exponent: Expr) -> Expr:
        return exp(exponent)

    def factors(self, by_row: Sequence[Expr]) -> list[Expr]:
        return [*by_row] * self._vectors

    def accumulate(self, powers: Sequence[Sequence[Expr]]) -> None:
        builder, tile = self._builder, self.tiles["powers"]
        for row, own in zip(self.rows, powers, strict=True):
            emit(builder, [tile.write(row, *each) for each in zip(self.keys, own, strict=True)])
        builder.call("barrier")
        with builder.loop(0, self._tiling.block_keys // RUN) as step:
            weights = [builder.let(tile.read(row, step * RUN, RUN)) for row in self.rows]
            for vector, sums in enumerate(self._by_vector):
                place = self.column(vector), self._lanes
                values = [self._readers["v"](step * RUN + key, *place) for key in range(RUN)]
                self._atom.accumulate(builder, sums, weights, [*map(builder.let, values)])

    def results(self, total: Callable[[Var], Expr]) -> list[list[Expr]]:
        return [[*map(total, sums)] for sums in self._by_vector]


class MatrixProducts(BlockProducts):
    """Matrix instructions on halves. Queries and powers never leave their registers.

    The orders of depth, keys and columns within an instruction are free. They are picked so that
    a work-item has runs of four keys and of four columns, and loads four words at a time.
    """

    _atom: MatrixAtom

    def _prepare(self, local_id: Expr) -> None:
        tiling, operands, atom = self._tiling, self._operands, self._atom
        subgroup, self._row = self._down // SUBGROUP_ROWS, self._down % SUBGROUP_ROWS
        self.rows = [
            (subgroup * tiling.rows + row) * SUBGROUP_ROWS + self._row for row in range(tiling.rows)
        ]
        self.keys = [self._key(self.seat, lane) for lane in range(tiling.keys)]

        def words_of(source: Reader) -> Reader:
            return lambda row, word, lanes: splat(
                atom.words(source(row, word * atom.width, lanes * atom.width)), lanes
            )

        step = RUN * SUBGROUP_COLUMNS
        self._words = [first + self.seat * RUN for first in range(0, self.tiles["k"].width, step)]
        self._queries = [
            [self._builder.let(words_of(operands.queries)(row, word, RUN)) for row in self.rows]
            for word in self._words
        ]
        self.key_copies = self.tiles["k"].copy_of(words_of(operands.keys), local_id)
        self.value_copies = list(self._transposed(words_of(operands.values), local_id))

    @staticmethod
    def _key(seat: Extent, lane: Extent) -> Expr:
        """The key of a lane of the scores, for the work-item in a column of the subgroup."""
        return as_index((lane // RUN * SUBGROUP_COLUMNS + seat) * RUN + lane % RUN)

    def _transposed(self, words: Reader, local_id: Expr) -> Iterator[Write]:
        """Writes of the values, with a row for each run of keys and two words for each column."""
        tile = self.tiles["v"]
        for run, place in tile.dealt_to(local_id, 2 * RUN):
            by_key = [split_lanes(words(run * RUN + key, place // RUN, 2), 1) for key in range(RUN)]
            for number, (a, b, c, d) in enumerate(zip(*by_key, strict=True)):
                pairs = (a, b), (c, d)
                low = [first & 0xFFFF | second << 16 for first, second in pairs]
                high = [first >> 16 & 0xFFFF | second & ~0xFFFF for first, second in pairs]
                yield tile.write(run, place + number * RUN, join_lanes([*low, *high]))

    def products(self) -> list[list[Expr]]:
        builder, atom, lanes = self._builder, self._atom, self._tiling.keys
        sums = atom.accumulators(builder, len(self.rows), lanes)
        keys = [self._key(self._row // 2, lane + self._row % 2) for lane in range(0, lanes, 2)]
        for word, queries in zip(self._words, self._queries, strict=True):
            runs = [builder.let(self.tiles["k"].read(key, word, RUN)) for key in keys]
            atom.accumulate(builder, sums, queries, runs)
        return [split_lanes(row, 1) for row in atom.totals(sums, lanes)]

    def power(self, exponent: Expr) -> Expr:
        return rough_exp(exponent)

    def factors(self, by_row: Sequence[Expr]) -> list[Expr]:
        pairs = zip(by_row[::2], by_row[1::2], strict=True)
        vectors = [shuffle(pair, (0, 0, 1, 1)) for pair in pairs]
        return [each for each in vectors for _ in range(self._lanes // 2)] * self._vectors

    def accumulate(self, powers: Sequence[Sequence[Expr]]) -> None:
        builder, atom = self._builder, self._atom
        for first in range(0, self._tiling.keys, RUN):
            runs = (cast(join_lanes(row[first : first + RUN]), atom.left.dtype) for row in powers)
            weights = [builder.let(atom.words(run)) for run in runs]
            for vector, sums in enumerate(self._by_vector):
                place = (vector * SUBGROUP_ROWS + self._row) * RUN
                values = builder.let(self.tiles["v"].read(self.keys[first] // RUN, place, RUN))
                atom.accumulate(builder, sums, weights, split_lanes(values, 2))

    def results(self, total: Callable[[Var], Expr]) -> list[list[Expr]]:
        by_vector = (self._atom.totals([*map(total, sums)], RUN) for sums in self._by_vector)
        return [[shuffle((row,), (0, 2, 1, 3)) for row in rows] for rows in by_vector]
