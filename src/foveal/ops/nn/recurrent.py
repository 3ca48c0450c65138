"""Recurrent layers, each of which runs its cell over whole sequences.

A layer is given `shares`, the inputs' share of its gates: time x batch x (direction, gate, unit).
Its other tensors have a first axis of directions. Weights are then outputs x inputs, and states
batch x units, or zero if absent. It returns time x direction x batch x units, and its last states.
With one direction, a state may leave that axis out, and is then returned without it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from foveal.core.dtypes import INT32, DType
from foveal.ir.arithmetic import cast, clamp, const, equal, op, select
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.recurrence import Previous, Recurrence
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops.arguments import require
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.nn import activation

_VARIANCE_FLOOR = 1e-8

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "affine": lambda x, a, b: pointwise(lambda v: v * a + b, x),
    "clip": activation.clip,
    "elu": activation.elu,
    "hard_sigmoid": activation.hard_sigmoid,
    "leaky_relu": activation.leaky_relu,
    "relu": activation.relu,
    "scaled_tanh": lambda x, a, b: pointwise(
        lambda v: v * a, activation.tanh(pointwise(lambda v: v * b, x))
    ),
    "sigmoid": activation.sigmoid,
    "softplus": activation.softplus,
    "softsign": lambda x: pointwise(lambda v: v / (1 + abs(v)), x),
    "tanh": activation.tanh,
    "thresholded_relu": lambda x, a: pointwise(lambda v: select(v > a, v, 0), x),
}


class Activation(NamedTuple):
    """A gate's function by name, with its parameters and a limit on its input's magnitude."""

    name: str
    parameters: tuple[float | None, ...] = ()
    input_limit: float | None = None


def _applier(functions: Sequence[Activation]) -> Callable[[Tensor], Tensor]:
    """A function that applies each direction's activation to its part of a tensor."""

    def apply(x: Tensor) -> Tensor:
        results = {
            f: _FUNCTIONS[f.name](limited(x, f.input_limit), *f.parameters) for f in functions
        }
        return stage(
            x.shape, lambda d, *p: _of_direction(d, [results[f][d, *p] for f in functions])
        )

    return apply


def _appliers(functions: Sequence[Sequence[Activation]]) -> list[Callable[[Tensor], Tensor]]:
    """An `_applier` for each purpose in a cell, from the activations of each direction."""
    return [_applier([Activation(*f) for f in each]) for each in zip(*functions, strict=True)]


def _of_direction(direction: Expr, choices: Sequence[Expr]) -> Expr:
    *earlier, chosen = choices
    for number, choice in enumerate(earlier):
        chosen = chosen if choice is chosen else select(equal(direction, number), choice, chosen)
    return chosen


def limited(x: Tensor, limit: float | None) -> Tensor:
    """`x` clamped to within `limit` of zero, if there is a limit."""
    return x if limit is None else pointwise(lambda value: clamp(value, -limit, limit), x)


def part_of(gates: Tensor, number: int, width: int) -> Tensor:
    """One of the gates that lie side by side along the last axis."""
    return stage((*gates.shape[:-1], width), lambda *p: gates[*p[:-1], p[-1] + number * width])


def at_every_step(vectors: Tensor) -> Tensor:
    """Vectors of direction x units, with the axes that broadcast them against a cell's tensors."""
    directions, width = vectors.shape
    return stage((directions, 1, 1, width), lambda d, _, __, j: vectors[d, j])


def linear(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weights.T + bias` for each direction, in the type of `x`."""
    directions, *_, depth = x.shape
    fits = weights.rank == 3 and weights.shape[::2] == (directions, depth)
    require(fits, f"weights {weights.shape} do not fit {depth} units")

    def element(d: Expr, t: Expr, b: Expr, j: Expr) -> Expr:
        return reduce("add", [depth], lambda k: x[d, t, b, k] * cast(weights[d, j, k], x.dtype))

    sums = stage((*x.shape[:-1], weights.shape[1]), element)
    if bias is None:
        return sums
    return pointwise(lambda total, b: total + cast(b, total.dtype), sums, at_every_step(bias))


def row_sums(x: Tensor) -> Tensor:
    """The sums along the last axis, as a column that broadcasts against `x`."""
    *rows, width = x.shape
    return stage((*rows, 1), lambda *p: reduce("add", [width], lambda k: x[*p[:-1], k]))


def _sum(a: Tensor, b: Tensor) -> Tensor:
    return pointwise(lambda first, second: first + second, a, b)


class TimeLoop:
    """The recurrence around a cell, whose tensors are direction x step x batch x units.

    The cell computes the next states from `shares` and `states`, and hands them to `results`.
    """

    def __init__(
        self,
        shares: Tensor,
        widths: Sequence[int],
        dtype: DType,
        backwards: Sequence[bool] = (False,),
        lengths: Tensor | None = None,
    ) -> None:
        self._steps, batch, _ = shares.shape
        self._backwards, self._lengths, self._widths = backwards, lengths, widths
        frame, size = (len(backwards), self._steps, batch), shares.known_extent(2) // len(backwards)
        self.shares = stage(
            (*frame, size), lambda d, t, b, j: shares[self._time(d, t), b, d * size + j]
        )
        self.states = [Previous((*frame, width), dtype, sources=()) for width in widths]

    def _time(self, direction: Expr, step: Expr) -> Expr:
        """The time at which a direction takes a step, or the step that it takes at a time."""
        times = [self._steps - 1 - step if each else step for each in self._backwards]
        return _of_direction(direction, times)

    def _if_live(self, time: Expr | int, entry: Expr, value: Expr, otherwise: Expr | int) -> Expr:
        if self._lengths is None:
            return value
        return select(cast(self._lengths[entry], INT32) > cast(time, INT32), value, otherwise)

    def results(
        self, initials: Sequence[Tensor | None], updates: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        """The first state at every time, and each last state.

        Beyond its length, a sequence keeps its state and gives zeros. So does an empty one.
        """
        directions, steps, batch, _ = self.states[0].shape
        dtype = self.states[0].dtype

        def shape_of(given: Tensor | None, width: int) -> tuple[Extent, ...]:
            is_flat = given is not None and given.rank == 2 and directions == 1
            return (batch, width) if is_flat else (directions, batch, width)

        def start(given: Tensor | None, width: int) -> Tensor:
            if given is None:
                return stage((directions, batch, width), lambda *_: const(0, dtype))
            shape = shape_of(given, width)
            require(given.shape == shape, f"a state must have shape {shape}, not {given.shape}")
            return stage(
                (directions, batch, width), lambda *p: cast(given[p[-given.rank :]], dtype)
            )

        def advanced(new: Tensor, old: Tensor) -> Tensor:
            def element(d: Expr, t: Expr, b: Expr, j: Expr) -> Expr:
                value = cast(new[d, t, b, j], dtype)
                return self._if_live(self._time(d, t), b, value, old[d, t, b, j])

            require(new.shape == old.shape, "the weights do not fit the state")
            return stage(old.shape, element)

        starts = list(map(start, initials, self._widths))
        following = list(map(advanced, updates, self.states))
        record = Recurrence.of(self.states, starts, following, collected=following[:1])

        def last(given: Tensor | None, first: Extent, width: int) -> Tensor:
            def element(*position: Expr) -> Expr:
                d, b, j = (as_index(0), *position)[-3:]
                return self._if_live(0, b, record[d, b, first + j], 0)

            return stage(shape_of(given, width), element)

        def at_time(t: Expr, d: Expr, b: Expr, j: Expr) -> Expr:
            row = record.starts[len(starts)] + self._time(d, t) * self._widths[0]
            return self._if_live(t, b, record[d, b, row + j], 0)

        sequence = stage((steps, directions, batch, self._widths[0]), at_time)
        return sequence, *map(last, initials, record.starts, self._widths)


@operator
def rnn(
    shares: Tensor,
    hidden: Tensor | None = None,
    *,
    weights: Tensor,
    functions: Sequence[tuple[Activation]],
    backwards: Sequence[bool] = (False,),
    lengths: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The hidden state of Elman's layer at every time, and its last."""
    (function,) = _appliers(functions)
    loop = TimeLoop(shares, [weights.known_extent(2)], shares.dtype, backwards, lengths)
    (old,) = loop.states
    return loop.results([hidden], [function(_sum(linear(old, weights), loop.shares))])


@operator
def gru(
    shares: Tensor,
    hidden: Tensor | None = None,
    *,
    weights: Tensor,
    candidate_bias: Tensor,
    functions: Sequence[tuple[Activation, Activation]],
    resets_product: bool,
    backwards: Sequence[bool] = (False,),
    lengths: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The hidden state of a GRU at every time, and its last.

    The gates are update, reset and candidate. The reset scales the state, or with `resets_product`
    its product with the weights.
    """
    gate, squash = _appliers(functions)
    directions, _, width = weights.known_shape
    loop = TimeLoop(shares, [width], shares.dtype, backwards, lengths)
    (old,) = loop.states

    def of_gates(first: int, count: int) -> Tensor:
        shape = directions, count * width, width
        return stage(shape, lambda d, j, k: weights[d, first * width + j, k])

    sums = linear(old, weights if resets_product else of_gates(0, 2))
    update, reset = (
        gate(_sum(part_of(loop.shares, n, width), part_of(sums, n, width))) for n in (0, 1)
    )
    if resets_product:
        biased = _sum(part_of(sums, 2, width), at_every_step(candidate_bias))
        recalled: Tensor = pointwise(lambda r, s: r * s, reset, biased)
    else:
        reset_state = pointwise(lambda r, h: r * h, reset, old)
        recalled = linear(reset_state, of_gates(2, 1), candidate_bias)
    candidate = squash(_sum(part_of(loop.shares, 2, width), recalled))
    new = pointwise(lambda z, c, h: (1 - z) * c + z * h, update, candidate, old)
    return loop.results([hidden], [new])


@operator
def lstm(
    shares: Tensor,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    *,
    weights: Tensor,
    gates: str,
    functions: Sequence[tuple[Activation, Activation, Activation]],
    peepholes: Tensor | None = None,
    norm_weights: Tensor | None = None,
    norm_bias: Tensor | None = None,
    projection: Tensor | None = None,
    projection_bias: Tensor | None = None,
    cell_limit: float | None = None,
    projection_limit: float | None = None,
    backwards: Sequence[bool] = (False,),
    lengths: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The hidden state of an LSTM at every time, and its last hidden state and cell.

    A direction's `functions` serve the gates, the candidate and the output. `gates` spells the
    order of input, forget, candidate and output, in the weights and in each vector. Without "i" or
    "f", that gate is one minus the other.
    """
    of_gates, of_candidate, of_cell = _appliers(functions)
    width = weights.known_extent(1) // len(gates)
    loop = TimeLoop(shares, [weights.known_extent(2), width], shares.dtype, backwards, lengths)
    old, old_cell = loop.states
    sums = _sum(linear(old, weights), loop.shares)

    def gate(letter: str, seen: Tensor) -> Tensor:
        if letter not in gates:
            return pointwise(lambda other: 1 - other, gate("f" if letter == "i" else "i", seen))
        number = gates.index(letter)

        def own(vectors: Tensor) -> Tensor:
            return part_of(at_every_step(vectors), number, width)

        total = part_of(sums, number, width)
        if peepholes and letter != "c":
            total = pointwise(lambda t, p, c: t + p * c, total, own(peepholes), seen)
        if norm_weights and norm_bias:
            total = pointwise(
                lambda t, w, b: t * w + b, _standardised(total), own(norm_weights), own(norm_bias)
            )
        return (of_candidate if letter == "c" else of_gates)(total)

    opened = [gate(letter, old_cell) for letter in "ifc"]
    new_cell = limited(pointwise(lambda i, f, g, c: f * c + i * g, *opened, old_cell), cell_limit)
    new: Tensor = pointwise(lambda o, c: o * c, gate("o", new_cell), of_cell(new_cell))
    if projection:
        new = limited(linear(new, projection, projection_bias), projection_limit)
    return loop.results([hidden, cell], [new, new_cell])


def _standardised(x: Tensor) -> Tensor:
    count = x.known_extent(-1)
    centred = pointwise(lambda value, total: value - total / count, x, row_sums(x))
    squares = row_sums(pointwise(lambda value: value * value, centred))
    return pointwise(lambda v, s: v / op("sqrt", s / count + _VARIANCE_FLOOR), centred, squares)


def basic_gates(sums: Tensor, cell: Tensor) -> list[Tensor]:
    """The input, candidate, forget and output gates, which lie side by side in `sums`."""
    require(cell.rank > 0, "the cell must have an axis")
    width = cell.known_extent(-1)
    require(
        sums.shape == (*cell.shape[:-1], 4 * width),
        f"gates of shape {sums.shape} do not fit a cell of {cell.shape}",
    )
    return [part_of(sums, number, width) for number in range(4)]


@operator
def basic_lstm_cell(sums: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The next hidden state and cell of an LSTM without options, and the `sums` of its gates."""
    admit, candidate, forget, show = basic_gates(sums, cell)
    opened = activation.sigmoid(admit), activation.tanh(candidate), activation.sigmoid(forget)
    new_cell = pointwise(lambda i, g, f, c: i * g + f * c, *opened, cell)
    hidden = pointwise(lambda o, c: o * c, activation.sigmoid(show), activation.tanh(new_cell))
    return hidden, new_cell, pointwise(lambda total: total, sums)
