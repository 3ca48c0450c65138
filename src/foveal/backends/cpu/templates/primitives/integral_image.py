"""Integral images, written once: each row is a scan along the running totals of the columns.

A strip starts from the column totals of those above it. With one thread there are none to find.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.primitives.loops import Strips, in_vectors
from foveal.core.dtypes import INT32
from foveal.ir.arithmetic import cast, const, maximum, select, shuffle, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.primitives import IntegralImage
from foveal.ir.tensor import Tensor, load


def lower_integral_image(integral: IntegralImage, target: Target) -> Sequence[CpuLaunch]:
    strips, length, channels = Strips(integral), integral.row_length, integral.channels
    lanes = target.lanes(INT32) if channels <= target.lanes(INT32) else 1
    strip_totals, running = (Tensor((strips.count * length,), integral.dtype) for _ in range(2))
    zero = const(0, integral.dtype)

    def add_sample(builder: Builder, columns: Tensor, strip: Expr, y: Expr, along: Expr) -> Expr:
        place = strip * length + along
        total = builder.let(columns[place] + cast(integral.sample(y, along), integral.dtype))
        builder.store(columns, place, total)
        return total

    def total_the_strips() -> CpuLaunch:
        builder = Builder()
        with builder.loop(FIRST_TASK, END_TASK) as strip:
            for along in in_vectors(builder, length, lanes):
                builder.store(strip_totals, strip * length + along, zero)
            with strips.rows(builder, strip) as y:
                for along in in_vectors(builder, length, lanes):
                    add_sample(builder, strip_totals, strip, y, along)
        return CpuLaunch(builder.finish(), target, strips.count - 1, integral.size // 4)

    def scan_row(builder: Builder, strip: Expr, y: Expr) -> None:
        carried = builder.variable(splat(zero, lanes), "carried")
        for along in in_vectors(builder, length, lanes):
            column, place = add_sample(builder, running, strip, y, along), y * length + along
            if along.lanes > 1:
                scanned = _scanned(
                    column, channels, lanes // 2 if target.permutes_halves else lanes
                )
                builder.store(integral, place, carried + scanned)
                # Where channels keep their lanes, the next vector waits for an addition only.
                realigned = _spread(carried, channels) if lanes % channels else carried
                builder.assign(carried, realigned + _spread(scanned, channels))
            else:
                left = load(integral, (y * length + maximum(along - channels, 0),))
                builder.store(integral, place, column + select(along < channels, zero, left))

    def scan_the_strips() -> CpuLaunch:
        builder = Builder()
        with builder.loop(FIRST_TASK, END_TASK) as strip:
            for along in in_vectors(builder, length, lanes):
                above = builder.variable(splat(zero, along.lanes), "above")
                with builder.loop(0, strip) as earlier:
                    builder.assign(above, above + strip_totals[earlier * length + along])
                builder.store(running, strip * length + along, above)
            with strips.rows(builder, strip) as y:
                scan_row(builder, strip, y)
        return CpuLaunch(builder.finish(), target, strips.count, integral.size)

    return [total_the_strips(), scan_the_strips()]


def _scanned(vector: Expr, channels: int, within: int) -> Expr:
    """Each lane plus all the earlier lanes of its channel. Shifts are cheap `within` so many."""
    lanes, distance = vector.lanes, channels
    zeros = splat(const(0, vector.dtype), lanes)
    within = lanes if within % channels else within
    while distance < within:
        picks = (lanes + n - distance if n % within >= distance else 0 for n in range(lanes))
        vector += shuffle((zeros, vector), tuple(picks))
        distance *= 2
    if within < lanes:
        ends = (lanes + within - channels + n % channels for n in range(within))
        vector += shuffle((zeros, vector), (*range(within), *ends))
    return vector


def _spread(previous: Expr, channels: int) -> Expr:
    """For each lane of the next vector, the last lane of this one that has the same channel."""
    lanes = previous.lanes
    return shuffle((previous,), tuple(lanes - channels + lane % channels for lane in range(lanes)))
