"""Flood fill over planes of bits, in which one iteration advances the front in 64 pixels.

Packing the labels and unpacking the result are shared between threads. The fill itself is serial,
but visits only words that have just gained a pixel, so its time is linear in the number of those.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.primitives.loops import WORD_BITS, in_vectors, in_words
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.core.dtypes import INDEX, INT64, UINT8, UINT16, UINT64
from foveal.ir.arithmetic import cast, const, equal, not_equal, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.primitives import FloodFill
from foveal.ir.tensor import Tensor

LAST_BIT = WORD_BITS - 1


class _BitPlanes:
    """A bit for each pixel. Empty words surround the image, so every word has eight neighbours."""

    def __init__(self, flood: FloodFill) -> None:
        self.pitch = (flood.width + LAST_BIT) // WORD_BITS + 1
        self.size = self.place(flood.height + 1, 0)
        self.members = Tensor((self.size,), UINT64)
        """The candidates and the seeds."""
        self.waiting = Tensor((self.size,), UINT64)
        """The candidates that have not been reached."""
        self.front = Tensor((self.size,), UINT64)
        """The pixels that have been reached, but whose neighbours have not been looked at."""

    def place(self, y: Extent, word: Extent) -> Expr:
        return (y + 1) * self.pitch + word + 1

    def clear(self, builder: Builder, place: Expr) -> None:
        builder.store(self.waiting, place, 0)
        builder.store(self.front, place, 0)


def lower_flood_fill(flood: FloodFill, target: Target) -> Sequence[CpuLaunch]:
    planes = _BitPlanes(flood)
    return [
        _pack(flood, planes, target),
        _spread(flood, planes, target),
        _unpack(flood, planes, target),
    ]


def _pack(flood: FloodFill, planes: _BitPlanes, target: Target) -> CpuLaunch:
    builder = Builder()
    with builder.loop(FIRST_TASK, END_TASK) as y:
        for word, (candidates, seeds) in in_words(
            builder,
            flood.width,
            lambda x: equal(flood.sample(y, x), FloodFill.CANDIDATE),
            lambda x: equal(flood.sample(y, x), FloodFill.SEED),
        ):
            builder.store(planes.members, planes.place(y, word), candidates | seeds)
            builder.store(planes.waiting, planes.place(y, word), candidates)
            builder.store(planes.front, planes.place(y, word), seeds)
        planes.clear(builder, planes.place(y, planes.pitch - 1))
    return CpuLaunch(builder.finish(), target, flood.height, flood.size // 8)


class _Queue:
    """The words with a front, a round at a time. None is listed twice for one round."""

    def __init__(self, builder: Builder, words: Expr) -> None:
        self._builder, self._half = builder, words + 1
        self.places = Tensor((2 * self._half,), INDEX)
        self._start = builder.variable(as_index(0), "start")
        self._end = builder.variable(as_index(0), "end")

    @property
    def has_any(self) -> Expr:
        return self._start < self._end

    def add(self, place: Expr, is_wanted: Expr) -> None:
        """Lists a word if it `is_wanted`. It always writes, as a branch would be mispredicted."""
        self._builder.store(self.places, self._end, place)
        self._builder.assign(self._end, self._end + cast(is_wanted, INDEX))

    def take_round(self) -> tuple[Expr, Expr]:
        """The range of `places` that has been filled. Additions now go to the other half."""
        start, end = self._builder.let(self._start), self._builder.let(self._end)
        self._builder.assign(self._start, self._half - start)
        self._builder.assign(self._end, self._start)
        return start, end


def _spread(flood: FloodFill, planes: _BitPlanes, target: Target) -> CpuLaunch:
    builder = Builder()
    for first in (as_index(0), planes.place(flood.height, -1)):
        for word in in_vectors(builder, planes.pitch + 1, target.lanes(INT64)):
            planes.clear(builder, first + word)
    queue = _Queue(builder, planes.size)
    with builder.loop(0, planes.size) as place:
        queue.add(place, not_equal(planes.front[place], 0))

    def reach(middle: Expr, bits: Expr) -> None:
        """Adds to the front whichever of these bits are waiting, in a word, above it and below."""
        for place in (middle - planes.pitch, middle, middle + planes.pitch):
            waiting, front = builder.let(planes.waiting[place]), builder.let(planes.front[place])
            gained = waiting & bits
            builder.store(planes.waiting, place, waiting ^ gained)
            builder.store(planes.front, place, front | gained)
            queue.add(place, not_equal(gained, 0) & equal(front, 0))

    with builder.while_(queue.has_any), builder.loop(*queue.take_round()) as entry:
        place = builder.let(queue.places[entry])
        bits = builder.let(planes.front[place])
        builder.store(planes.front, place, 0)
        reach(place, bits << 1 | bits | bits >> 1)
        for side, spilled in ((-1, bits << LAST_BIT), (1, bits >> LAST_BIT)):
            with builder.if_(not_equal(spilled, 0)):
                reach(place + side, spilled)
    return CpuLaunch(builder.finish(), target, 1, flood.size)


def _unpack(flood: FloodFill, planes: _BitPlanes, target: Target) -> CpuLaunch:
    builder, whole = Builder(), flood.width // WORD_BITS
    lanes = lane_numbers(UINT16.bits)

    def reached(y: Expr, word: Expr) -> Expr:
        return planes.members[planes.place(y, word)] ^ planes.waiting[planes.place(y, word)]

    def mark(y: Expr, x: Expr, bit: Expr) -> None:
        marked = select(not_equal(bit, 0), const(FloodFill.REACHED, UINT8), 0)
        builder.store(flood, y * flood.width + x, marked)

    with builder.loop(FIRST_TASK, END_TASK) as y:
        with builder.loop(0, whole) as word:
            for first in range(0, WORD_BITS, UINT16.bits):
                bits = cast(reached(y, word) >> first, UINT16)
                mark(
                    y,
                    word * WORD_BITS + first + lanes,
                    bits & const(1, UINT16) << cast(lanes, UINT16),
                )
        with builder.loop(0, flood.width % WORD_BITS) as bit:
            mark(y, whole * WORD_BITS + bit, reached(y, whole) >> cast(bit, UINT64) & 1)
    return CpuLaunch(builder.finish(), target, flood.height, flood.size // 4)
