"""A tally by atomic additions, made first within each work-group where that is faster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import launch_items, seat_in_group, work_item
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, clamp, minimum
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index, known, unravel
from foveal.ir.primitives import Histogram
from foveal.ir.tensor import Tensor

MOST_LOCAL_COUNTERS = 4096
"""Half of the least local memory that a device may have."""

FEWEST_SAMPLES_PER_ITEM = 32
SAMPLES_AT_ONCE = 8
"""They are all loaded before the first is counted, so that the waits for them overlap."""


def lower_histogram(tally: Histogram, capabilities: Capabilities) -> Sequence[GpuKernel]:
    builder, counters, size = Builder(), known(tally.size), capabilities.group_size
    worthwhile = tally.image.size // (FEWEST_SAMPLES_PER_ITEM * size)
    groups = clamp(worthwhile, 1, max(capabilities.busy_items // size, 1))
    counts_locally = capabilities.has_local_memory and counters <= MOST_LOCAL_COUNTERS
    if counts_locally:
        seat = seat_in_group(builder, size)
        own = builder.allocate(counters, INT32, shared=True)
        with _every(builder, seat, counters, size) as place:
            builder.store(own, place, 0)
        builder.call("barrier")
        _count(builder, tally, own, groups * size)
        builder.call("barrier")
        with _every(builder, seat, counters, size) as place, builder.if_(own[place] > 0):
            builder.atomic("add", tally, place, own[place])
    else:
        _count(builder, tally, tally, groups * size)
    return [
        launch_items(counters, lambda clearer, place: clearer.store(tally, place, 0), capabilities),
        GpuKernel(builder.finish(), capabilities, groups, cooperates=counts_locally),
    ]


def _count(builder: Builder, tally: Histogram, table: Tensor, items: Expr) -> None:
    runs = (as_index(tally.row_length) + SAMPLES_AT_ONCE - 1) // SAMPLES_AT_ONCE
    with _every(builder, work_item(builder), tally.height * runs, items) as number:
        y, run = map(builder.let, unravel(number, (tally.height, runs)))
        places = [run + each * runs for each in range(SAMPLES_AT_ONCE)]
        samples = [builder.let(tally.sample(y, minimum(x, tally.row_length - 1))) for x in places]
        for along, sample in zip(places, samples, strict=True):
            index = cast(sample, INDEX)
            with builder.if_((along < tally.row_length) & (index >= 0) & (index < tally.bins)):
                builder.atomic("add", table, index * tally.channels + along % tally.channels, 1)


@contextmanager
def _every(builder: Builder, first: Expr, end: Extent, step: Extent) -> Iterator[Expr]:
    """Loops over `range(first, end, step)`, without ever computing a number beyond `end`."""
    with builder.loop(0, (as_index(end) - 1 - first) // step + 1) as turn:
        yield first + turn * step
