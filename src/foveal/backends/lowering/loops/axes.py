"""Fusing and strip-mining the axes of a loop nest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from foveal.ir.arithmetic import minimum
from foveal.ir.expr import Axis, Expr, Extent, Load, Ramp, Reduce
from foveal.ir.index import as_index, stride, unravel, volume
from foveal.ir.traverse import find, substitute

MOST_UNROLLED_CHANNELS = 4


def is_narrow(channel: Axis) -> bool:
    """Whether an axis of channels is better unrolled than given vectors or work-items."""
    return isinstance(channel.extent, int) and channel.extent <= MOST_UNROLLED_CHANNELS


def non_unit_axes(axes: Sequence[Axis]) -> list[Axis]:
    """The axes whose extent is not 1."""
    return [axis for axis in axes if axis.extent != 1]


def fuse_axes(axes: Sequence[Axis]) -> tuple[Axis, dict[Axis, Expr]]:
    """One axis that runs over all of `axes` in row-major order, and their values along it.

    Like Halide's `fuse`: `y < 4` and `x < 8` give `i < 32`, and `{y: i // 8, x: i % 8}`.
    """
    extents = [axis.extent for axis in axes]
    whole = Axis(volume(extents))
    return whole, dict(zip(axes, unravel(as_index(whole), extents), strict=True))


def are_contiguous(outer: Axis, inner: Axis, exprs: Sequence[Expr]) -> bool:
    """Whether the axes appear only as `outer * inner.extent + inner`, so that fusing is free."""
    along_inner = {outer: as_index(0), inner: outer * inner.extent + inner}
    return all(substitute(expr, along_inner) is expr for expr in exprs)


def fuse_contiguous(
    axes: Sequence[Axis], exprs: Sequence[Expr]
) -> tuple[list[Axis], dict[Axis, Expr]]:
    """The axes with all contiguous neighbours fused, and the old axes' values along the new.

    Across run-time extents, the values are right only within `exprs`.
    """
    runs: list[list[Axis]] = []
    for axis in non_unit_axes(axes):
        if runs and are_contiguous(runs[-1][-1], axis, exprs):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    merged, values = [], dict[Axis, Expr]()
    for run in runs:
        whole, parts = fuse_axes(run) if len(run) > 1 else (run[0], {})
        if any(isinstance(axis.extent, Expr) for axis in run[1:]):
            # Divisions by a run-time extent would not cancel, and the last axis can do it all.
            parts = {**dict.fromkeys(run, as_index(0)), run[-1]: whole}
        merged.append(whole)
        values.update(parts)
    return merged, values


def with_fused_axes(reduction: Reduce, shared: dict[object, Axis]) -> Reduce:
    """The same reduction, with its contiguous axes fused.

    `shared` remembers the new axes, so that reductions that had one loop still have one.
    """
    merged, values = fuse_contiguous(reduction.axes, [reduction.term])
    key = (reduction.axes, tuple(axis.extent for axis in merged))
    axes = tuple(shared.setdefault((key, place), axis) for place, axis in enumerate(merged))
    term = substitute(substitute(reduction.term, values), dict(zip(merged, axes, strict=True)))
    return Reduce(reduction.kind, axes, term, reduction.initial)


def strides_along(axis: Axis, *exprs: Expr) -> set[int | None]:
    """How far the loads that depend on `axis` move with it; `None` where that is not constant."""
    return {stride(load.args[0], axis) for load in find(Load, *exprs) if axis in load.free}


def ceil_divide(total: int, size: int) -> int:
    return -(-total // size)


def power_of_two_below(limit: int) -> int:
    """The largest power of two that does not exceed `limit`."""
    return 1 << (max(limit, 1).bit_length() - 1)


def lane_numbers(lanes: int) -> Expr:
    """The index of each lane: a `Ramp`, or 0 for a scalar."""
    return Ramp(lanes) if lanes > 1 else as_index(0)


@dataclass(frozen=True)
class StripMining:
    """A split of `total` elements into whole blocks of `size`, which must not be larger.

    The last block is shifted back to end on the last element, like Halide's `ShiftInwards`: blocks
    of 4 over 10 start at 0, 4 and 6. That repeats some work. In return no kernel has masks or
    remainder loops, and none touches memory beyond its tensors.
    """

    total: Extent
    size: int

    @property
    def count(self) -> Extent:
        return (self.total + self.size - 1) // self.size

    def start(self, block: Extent) -> Expr:
        """The index of a block's first element."""
        return minimum(as_index(block) * self.size, as_index(self.total - self.size))

    def element(self, block: Extent, within: Extent) -> Expr:
        """The index of a block's element. Past a run-time total, the last one is repeated."""
        if isinstance(self.total, Expr):
            return minimum(as_index(block) * self.size + within, self.total - 1)
        return self.start(block) + within
