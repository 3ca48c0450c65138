"""Compaction, with one read of the image: each strip makes a list, and the lists are joined."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.primitives.loops import (
    WORD_BITS,
    Strips,
    each_set_bit,
    in_vectors,
    in_words,
)
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import clamp, equal, minimum, not_equal
from foveal.ir.builder import Builder
from foveal.ir.index import as_index
from foveal.ir.primitives import Compaction
from foveal.ir.tensor import Tensor

FIELDS = Compaction.FIELDS


def lower_compaction(compaction: Compaction, target: Target) -> Sequence[CpuLaunch]:
    strips, capacity = Strips(compaction), compaction.capacity
    room = minimum(capacity, strips.most_rows * compaction.width)
    list_size = (room + 1) * FIELDS  # Whatever does not fit lands on the extra entry.
    lists, counts = Tensor((strips.count * list_size,), INT32), Tensor((strips.count,), INDEX)

    def collect() -> CpuLaunch:
        builder = Builder()
        with builder.loop(FIRST_TASK, END_TASK) as strip:
            count = builder.variable(as_index(0), "count")
            with strips.rows(builder, strip) as y:
                for word, (bits,) in in_words(
                    builder, compaction.width, lambda x: not_equal(compaction.sample(y, x), 0)
                ):
                    with each_set_bit(builder, bits) as bit:
                        place = strip * list_size + minimum(count, room) * FIELDS
                        for field, value in enumerate(compaction.entry(y, word * WORD_BITS + bit)):
                            builder.store(lists, place + field, value)
                        builder.assign(count, count + 1)
            builder.store(counts, strip, count)
        return CpuLaunch(builder.finish(), target, strips.count, compaction.image.size // 4)

    def join() -> CpuLaunch:
        builder = Builder()
        with builder.loop(FIRST_TASK, END_TASK) as strip:
            before = builder.variable(as_index(0), "before")
            with builder.loop(0, strip) as earlier:
                builder.assign(before, before + counts[earlier])
            fitting = builder.let(clamp(capacity - before, 0, counts[strip]))
            start = builder.let((before + 1) * FIELDS)
            for place in in_vectors(builder, fitting * FIELDS, target.lanes(INT32)):
                builder.store(compaction, start + place, lists[strip * list_size + place])
            with builder.if_(equal(strip, strips.count - 1)):
                builder.store(compaction, 0, before + counts[strip])
        return CpuLaunch(builder.finish(), target, strips.count, capacity // 4)

    return [collect(), join()]
