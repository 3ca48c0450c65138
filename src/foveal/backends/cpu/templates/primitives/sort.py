"""Sorting, a task for each line, in time that is linear in its length.

One pass in vectors finds a bound that the wanted keys cannot exceed, and a second lists the keys
within it. Only those are sorted, and they are usually few more than are wanted.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.primitives.loops import WORD_BITS, each_set_bit, in_words
from foveal.backends.cpu.templates.primitives.selection import upper_bound
from foveal.backends.cpu.templates.primitives.shortlist import Shortlist
from foveal.ir.arithmetic import maximum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.primitives import ArgSort
from foveal.ir.tensor import load

_INSTRUCTIONS_PER_SORTED_KEY = 64


def lower_sort(ordering: ArgSort, target: Target) -> Sequence[CpuLaunch]:
    builder, (keys,) = Builder(), ordering.sources
    length, count = as_index(keys.shape[-1]), as_index(ordering.shape[-1])
    lanes, lowest = target.lanes(keys.dtype), int(keys.dtype.limits[0])
    with builder.loop(FIRST_TASK, END_TASK) as line:

        def key(index: Expr) -> Expr:
            return load(keys, (line * length + index,))

        bound = upper_bound(builder, key, length, count, ordering.lines, lanes)
        shortlist = Shortlist(builder, ordering.lines, length, keys.dtype, lanes)
        limit = builder.variable(bound, "limit")
        for word, (bits,) in in_words(builder, length, lambda index: key(index) <= limit):
            with each_set_bit(builder, bits) as bit:
                shortlist.append(key(word * WORD_BITS + bit), word * WORD_BITS + bit)
            # Once there are enough, a later key that only equals the bound loses to them all.
            is_full = shortlist.length >= count
            builder.assign(limit, select(is_full, maximum(bound, lowest + 1) - 1, bound))
        shortlist.sort()
        with builder.loop(0, count) as rank:
            builder.store(ordering, line * count + rank, shortlist[rank])
    cost = keys.size + ordering.size * _INSTRUCTIONS_PER_SORTED_KEY
    return [CpuLaunch(builder.finish(), target, ordering.lines, cost)]
