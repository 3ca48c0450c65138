"""The two ways in which collectives share out work: an item each, or a line for each team."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import ID_BOUNDS, launch_items, seat_in_group
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, const, equal, maximum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.index import as_index
from foveal.ir.tensor import Tensor


class Team:
    """Work-items that go along one line side by side. They must all take the same steps."""

    def __init__(self, builder: Builder, line: Expr, seat: Expr, size: int) -> None:
        self.builder, self.line, self.seat, self.size = builder, line, seat, size

    @contextmanager
    def scan(
        self, length: Expr, term: Callable[[Expr], Expr], total: Var
    ) -> Iterator[tuple[Expr, Expr]]:
        """Adds every term to `total`. Yields each position, and the total with its term."""
        builder = self.builder
        with builder.loop(0, (length + self.size - 1) // self.size) as step:
            position = step * self.size + self.seat
            own = builder.variable(const(0, total.dtype), "own")
            with builder.if_(position < length):
                builder.assign(own, cast(term(position), total.dtype))
            so_far, whole = self._scan_seats(builder.let(own))
            with builder.if_(position < length):
                yield position, total + so_far
            builder.assign(total, total + whole)

    def best(self, candidate: Expr, score: Expr) -> Expr:
        """Of all the candidates that are not negative, the least of those with the best score."""
        if self.size == 1:
            return candidate
        builder = self.builder
        candidates = builder.allocate(self.size, INT32, shared=True)
        scores = builder.allocate(self.size, score.dtype, shared=True)
        builder.store(candidates, self.seat, candidate)
        builder.store(scores, self.seat, score)
        builder.call("barrier")
        leader, lead = builder.variable(const(-1, INT32), "leader"), builder.variable(score, "lead")
        with builder.loop(0, self.size) as seat:
            rival, theirs = builder.let(candidates[seat]), builder.let(scores[seat])
            is_ahead = (leader < 0) | (theirs > lead) | equal(theirs, lead) & (rival < leader)
            with builder.if_((rival >= 0) & is_ahead):
                builder.assign(leader, rival)
                builder.assign(lead, theirs)
        builder.call("barrier")
        return cast(leader, INDEX)

    def _scan_seats(self, value: Expr) -> tuple[Expr, Expr]:
        """The sum over the seats up to this one, and that over all of them."""
        if self.size == 1:
            return value, value
        board = self.builder.allocate(self.size, value.dtype, shared=True)
        for doubling in range((self.size - 1).bit_length()):
            partner = self.seat - 2**doubling
            value += select(partner >= 0, self._exchange(board, value, maximum(partner, 0)), 0)
        return value, self._exchange(board, value, self.size - 1)

    def _exchange(self, board: Tensor, value: Expr, partner: Extent) -> Expr:
        """What another seat has for `value`."""
        self.builder.store(board, self.seat, value)
        self.builder.call("barrier")
        theirs = self.builder.let(board[partner])
        self.builder.call("barrier")
        return theirs


def launch_teams(
    lines: Extent, work: Callable[[Team], None], capabilities: Capabilities
) -> GpuKernel:
    """A team is a work-group where that shares fast memory, and elsewhere a single work-item."""
    if not capabilities.has_local_memory:
        return launch_items(
            lines, lambda builder, line: work(Team(builder, line, as_index(0), 1)), capabilities
        )
    builder = Builder()
    line = builder.query(Var("line", bounds=ID_BOUNDS), "group_id", 0)
    size = capabilities.group_size
    work(Team(builder, line, seat_in_group(builder, size), size))
    return GpuKernel(builder.finish(), capabilities, lines, cooperates=True)
