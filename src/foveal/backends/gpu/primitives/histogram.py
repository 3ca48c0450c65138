"""A histogram by atomic additions, made first within each work-group where that is faster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import kernel_over_items, query_global_id, query_local_id
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, clamp, minimum
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index, known, unravel
from foveal.ir.primitives import Histogram
from foveal.ir.tensor import Tensor

MOST_LOCAL_COUNTERS = 4096
"""The counters that fill half of the least local memory that a device may have."""

FEWEST_SAMPLES_PER_ITEM = 32
SAMPLES_AT_ONCE = 8
"""How many samples are loaded before the first is counted, so that their waits overlap."""


def lower_histogram(histogram: Histogram, capabilities: Capabilities) -> Sequence[GpuKernel]:
    builder, counters, size = Builder(), known(histogram.size), capabilities.group_size
    worthwhile = histogram.image.size // (FEWEST_SAMPLES_PER_ITEM * size)
    groups = clamp(worthwhile, 1, max(capabilities.busy_items // size, 1))
    counts_locally = capabilities.has_local_memory and counters <= MOST_LOCAL_COUNTERS
    if counts_locally:
        local_id = query_local_id(builder, size)
        own = builder.allocate(counters, INT32, shared=True)
        with _every(builder, local_id, counters, size) as place:
            builder.store(own, place, 0)
        builder.call("barrier")
        _count(builder, histogram, own, groups * size)
        builder.call("barrier")
        with _every(builder, local_id, counters, size) as place, builder.if_(own[place] > 0):
            builder.atomic("add", histogram, place, own[place])
    else:
        _count(builder, histogram, histogram, groups * size)
    return [
        kernel_over_items(
            counters, lambda clearer, place: clearer.store(histogram, place, 0), capabilities
        ),
        GpuKernel(builder.finish(), capabilities, groups, cooperates=counts_locally),
    ]


def _count(builder: Builder, histogram: Histogram, counts: Tensor, items: Expr) -> None:
    """Emits the loop in which `items` work-items add all the samples to `counts`."""
    height, length, channels = histogram.height, histogram.row_length, histogram.channels
    runs = (as_index(length) + SAMPLES_AT_ONCE - 1) // SAMPLES_AT_ONCE
    with _every(builder, query_global_id(builder), height * runs, items) as number:
        y, run = map(builder.let, unravel(number, (height, runs)))
        places = [run + each * runs for each in range(SAMPLES_AT_ONCE)]
        samples = [builder.let(histogram.sample(y, minimum(x, length - 1))) for x in places]
        for along, sample in zip(places, samples, strict=True):
            index = cast(sample, INDEX)
            with builder.if_((along < length) & (index >= 0) & (index < histogram.bins)):
                builder.atomic("add", counts, index * channels + along % channels, 1)


@contextmanager
def _every(builder: Builder, first: Expr, end: Extent, step: Extent) -> Iterator[Expr]:
    """Loops over `range(first, end, step)`, without ever computing a number beyond `end`."""
    with builder.loop(0, (as_index(end) - 1 - first) // step + 1) as iteration:
        yield first + iteration * step
