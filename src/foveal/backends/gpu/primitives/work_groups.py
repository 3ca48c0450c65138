"""Scans and votes by the work-items that share one line of a primitive, such as an image's row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import ID_BOUNDS, kernel_over_items, query_local_id
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, const, equal, maximum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.index import as_index
from foveal.ir.tensor import Tensor


class LineGroup:
    """The `size` work-items that go along one line side by side, as one of them sees it.

    They must all take the same steps, since its methods have barriers.
    """

    def __init__(self, builder: Builder, line: Expr, local_id: Expr, size: int) -> None:
        self.builder, self.line, self.local_id, self.size = builder, line, local_id, size

    @contextmanager
    def scan(
        self, length: Expr, term: Callable[[Expr], Expr], total: Var
    ) -> Iterator[tuple[Expr, Expr]]:
        """An inclusive prefix sum into `total`. Yields each position, and the total up to it."""
        builder = self.builder
        with builder.loop(0, (length + self.size - 1) // self.size) as step:
            position = step * self.size + self.local_id
            own = builder.variable(const(0, total.dtype), "own")
            with builder.if_(position < length):
                builder.assign(own, cast(term(position), total.dtype))
            so_far, whole = self._scan_items(builder.let(own))
            with builder.if_(position < length):
                yield position, total + so_far
            builder.assign(total, total + whole)

    def best(self, candidate: Expr, score: Expr) -> Expr:
        """The work-items' candidate with the best score, or -1 if all of them are negative.

        The least candidate wins a tie.
        """
        if self.size == 1:
            return candidate
        builder = self.builder
        candidates = builder.allocate(self.size, INT32, shared=True)
        scores = builder.allocate(self.size, score.dtype, shared=True)
        builder.store(candidates, self.local_id, candidate)
        builder.store(scores, self.local_id, score)
        builder.call("barrier")
        winner = builder.variable(const(-1, INT32), "leader")
        highest = builder.variable(score, "lead")
        with builder.loop(0, self.size) as local_id:
            rival, theirs = builder.let(candidates[local_id]), builder.let(scores[local_id])
            is_ahead = (winner < 0) | (theirs > highest) | equal(theirs, highest) & (rival < winner)
            with builder.if_((rival >= 0) & is_ahead):
                builder.assign(winner, rival)
                builder.assign(highest, theirs)
        builder.call("barrier")
        return cast(winner, INDEX)

    def _scan_items(self, value: Expr) -> tuple[Expr, Expr]:
        """The sum of a value over the work-items up to this one, and that over all of them."""
        if self.size == 1:
            return value, value
        scratch = self.builder.allocate(self.size, value.dtype, shared=True)
        for doubling in range((self.size - 1).bit_length()):
            partner = self.local_id - 2**doubling
            value += select(partner >= 0, self._exchange(scratch, value, maximum(partner, 0)), 0)
        return value, self._exchange(scratch, value, self.size - 1)

    def _exchange(self, scratch: Tensor, value: Expr, partner: Extent) -> Expr:
        """What the work-item `partner` has for `value`."""
        self.builder.store(scratch, self.local_id, value)
        self.builder.call("barrier")
        theirs = self.builder.let(scratch[partner])
        self.builder.call("barrier")
        return theirs


def kernel_over_lines(
    lines: Extent, work: Callable[[LineGroup], None], capabilities: Capabilities
) -> GpuKernel:
    """A kernel that does `work` for each line.

    A line gets a work-group where that shares fast memory, and elsewhere a single work-item.
    """
    if not capabilities.has_local_memory:
        return kernel_over_items(
            lines,
            lambda builder, line: work(LineGroup(builder, line, as_index(0), 1)),
            capabilities,
        )
    builder = Builder()
    line = builder.query(Var("line", bounds=ID_BOUNDS), "group_id", 0)
    size = capabilities.group_size
    work(LineGroup(builder, line, query_local_id(builder, size), size))
    return GpuKernel(builder.finish(), capabilities, lines, cooperates=True)
