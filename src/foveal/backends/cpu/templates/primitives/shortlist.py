"""A list of keyed indices in scratch memory, and its stable sort: by counting, or by radix."""

from __future__ import annotations

from foveal.backends.cpu.codegen import FIRST_TASK
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.core.dtypes import INDEX, INT32, DType
from foveal.ir.arithmetic import cast, const, equal, not_equal, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.tensor import Tensor

_DIGIT_BITS = 8
_RADIX = 1 << _DIGIT_BITS

_MOST_VECTORS_COUNTED = 8
"""The longest list, in vectors, for which quadratic counting beats setting up the buckets."""


class Shortlist:
    """A task's list of up to `capacity` indices, each with an integer key. It starts empty.

    It has two halves, and each pass of the sort moves the entries to the other. The tasks of one
    range use the first task's memory in turn, which keeps it in the cache.
    """

    def __init__(
        self, builder: Builder, tasks: Extent, capacity: Extent, dtype: DType, lanes: int
    ) -> None:
        self._builder, self._lanes = builder, lanes
        half = as_index(capacity) + lanes  # The last vector may reach beyond the entries.
        self._keys, self._indices = (Tensor((tasks * 2 * half,), each) for each in (dtype, INT32))
        self._start = builder.variable(FIRST_TASK * 2 * half, "start")
        self._spare = builder.variable(FIRST_TASK * 2 * half + half, "spare")
        self.length = builder.variable(as_index(0), "length")

    def __getitem__(self, place: Expr) -> Expr:
        return cast(self._indices[self._start + place], INDEX)

    def append(self, key: Expr, index: Expr) -> None:
        self._builder.store(self._keys, self._start + self.length, key)
        self._builder.store(self._indices, self._start + self.length, index)
        self._builder.assign(self.length, self.length + 1)

    def sort(self) -> None:
        """Emits a stable sort by ascending key. No entry may be appended afterwards."""
        builder, length = self._builder, self._builder.let(self.length)
        with builder.if_(length <= _MOST_VECTORS_COUNTED * self._lanes):
            self._sort_by_counting(length)
        with builder.else_(), builder.loop(0, self._keys.dtype.bits // _DIGIT_BITS) as digit:
            self._sort_by_digit(length, digit * _DIGIT_BITS)

    def _sort_by_counting(self, length: Expr) -> None:
        """Moves each index to its rank, which is the number of entries that precede it."""
        builder, lanes, keys = self._builder, self._lanes, self._keys
        ranks = builder.allocate(_MOST_VECTORS_COUNTED * lanes, INT32)
        with builder.loop(0, (length + lanes - 1) // lanes) as vector:
            places = vector * lanes + lane_numbers(lanes)
            ours, numbers = builder.let(keys[self._start + places]), cast(places, INT32)
            rank = builder.variable(splat(const(0, INT32), lanes), "rank")
            with builder.loop(0, length) as other:
                theirs = keys[self._start + other]
                precedes = (theirs < ours) | equal(theirs, ours) & (cast(other, INT32) < numbers)
                builder.assign(rank, rank + cast(precedes, INT32))
            builder.store(ranks, places, rank)
        with builder.loop(0, length) as place:
            builder.store(self._indices, self._spare + cast(ranks[place], INDEX), self[place])
        self._swap_halves()

    def _sort_by_digit(self, length: Expr, shift: Expr) -> None:
        """One pass of a least-significant-digit radix sort, unless all keys share that digit."""
        builder, keys = self._builder, self._keys
        buckets = builder.allocate(_RADIX, INT32)

        def bucket_of(place: Extent) -> Expr:
            unsigned = keys[self._start + place] ^ int(keys.dtype.limits[0])
            return builder.let(cast(unsigned >> cast(shift, keys.dtype) & _RADIX - 1, INDEX))

        with builder.loop(0, _RADIX // self._lanes) as vector:
            builder.store(buckets, vector * self._lanes + lane_numbers(self._lanes), 0)
        with builder.loop(0, length) as place:
            bucket = bucket_of(place)
            builder.store(buckets, bucket, buckets[bucket] + 1)
        with builder.if_(not_equal(cast(buckets[bucket_of(0)], INDEX), length)):
            before = builder.variable(const(0, INT32), "before")
            with builder.loop(0, _RADIX) as bucket:
                size = builder.let(buckets[bucket])
                builder.store(buckets, bucket, before)
                builder.assign(before, before + size)
            with builder.loop(0, length) as place:
                bucket = bucket_of(place)
                slot = builder.let(cast(buckets[bucket], INDEX))
                for field in (keys, self._indices):
                    builder.store(field, self._spare + slot, field[self._start + place])
                builder.store(buckets, bucket, slot + 1)
            self._swap_halves()

    def _swap_halves(self) -> None:
        emptied = self._builder.let(self._start)
        self._builder.assign(self._start, self._spare)
        self._builder.assign(self._spare, emptied)
