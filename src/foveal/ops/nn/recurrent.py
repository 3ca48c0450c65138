"""One step of each recurrent cell.

A step is given the inputs' share of its gates for the whole sequence, as time x batch x gates, and
its own number as a tensor. So all the steps of a sequence, of any length, share one definition and
its kernels. Weights are inputs x outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from foveal.core.dtypes import INDEX
from foveal.ir.arithmetic import cast, clamp, op, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops.arguments import require
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.nn import activation
from foveal.ops.roles import Rows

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
    name: str
    parameters: tuple[float | None, ...] = ()
    input_limit: float | None = None


def _applier(function: Activation) -> Callable[[Tensor], Tensor]:
    name, parameters, input_limit = function
    return lambda x: _FUNCTIONS[name](limited(x, input_limit), *parameters)


def limited(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else pointwise(lambda value: clamp(value, -limit, limit), x)


def _number(step: Tensor) -> Expr:
    return cast(step[()], INDEX)


def row_of(sequence: Tensor, step: Tensor) -> Tensor:
    row = clamp(_number(step), 0, sequence.shape[0] - 1)
    return stage(sequence.shape[1:], lambda *position: sequence[row, *position])


def part_of(gates: Tensor, number: int, width: int, count: int = 1) -> Tensor:
    """`count` of the gates that lie side by side along the last axis."""
    shape = (*gates.shape[:-1], width * count)
    return stage(shape, lambda *p: gates[*p[:-1], p[-1] + number * width])


def product(x: Tensor, weights: Tensor, addend: Tensor | None = None) -> Tensor:
    """`x @ weights + addend`, in the type of `x`."""
    (batch, depth), width = x.shape, weights.shape[-1]
    require(weights.shape == (depth, width), f"weights {weights.shape} do not fit {x.shape}")
    sums = stage(
        (batch, width),
        lambda b, j: reduce("add", [depth], lambda k: x[b, k] * cast(weights[k, j], x.dtype)),
    )
    return sums if addend is None else pointwise(lambda a, b: a + cast(b, a.dtype), sums, addend)


def row_sums(x: Tensor) -> Tensor:
    """A column, which broadcasts against `x`."""
    return stage((x.shape[0], 1), lambda b, _: reduce("add", x.shape[1:], lambda k: x[b, k]))


def _advanced(new: Tensor, old: Tensor, step: Tensor, lengths: Tensor | None) -> Tensor:
    """A sequence keeps its state at the steps beyond its length."""
    require(new.shape == old.shape, f"the state must have shape {new.shape}, not {old.shape}")
    if lengths is None:
        return new
    return stage(
        new.shape, lambda b, j: select(_is_live(_number(step), lengths, b), new[b, j], old[b, j])
    )


def _is_live(step: Expr, lengths: Tensor, entry: Expr) -> Expr:
    return cast(lengths[entry], INDEX) > step


@operator
def zero_beyond(sequence: Tensor, lengths: Tensor) -> Tensor:
    """Clears the steps of time x batch x units that lie beyond each entry's length."""
    return stage(
        sequence.shape, lambda t, b, j: select(_is_live(t, lengths, b), sequence[t, b, j], 0)
    )


@operator
def rnn_step(
    shares: Rows,
    step: Tensor,
    hidden: Tensor,
    *,
    weights: Tensor,
    functions: tuple[Activation],
    lengths: Tensor | None = None,
) -> Tensor:
    """Elman's cell."""
    (function,) = map(_applier, functions)
    new = function(product(hidden, weights, row_of(shares, step)))
    return _advanced(new, hidden, step, lengths)


@operator
def gru_step(
    shares: Rows,
    step: Tensor,
    hidden: Tensor,
    *,
    weights: Tensor,
    candidate_bias: Tensor,
    functions: tuple[Activation, Activation],
    resets_product: bool,
    lengths: Tensor | None = None,
) -> Tensor:
    """The gates are update, reset and candidate. The reset scales the state, or its product."""
    gate, squash = map(_applier, functions)
    width, given = hidden.known_extent(1), row_of(shares, step)
    sums = product(hidden, weights if resets_product else part_of(weights, 0, width, 2))
    update, reset = (
        gate(pointwise(lambda a, b: a + b, part_of(given, n, width), part_of(sums, n, width)))
        for n in (0, 1)
    )
    if resets_product:
        recalled: Tensor = pointwise(
            lambda r, s, b: r * (s + b), reset, part_of(sums, 2, width), candidate_bias
        )
    else:
        kept = pointwise(lambda r, h: r * h, reset, hidden)
        recalled = product(kept, part_of(weights, 2, width), candidate_bias)
    candidate = squash(pointwise(lambda a, b: a + b, part_of(given, 2, width), recalled))
    new = pointwise(lambda z, c, h: (1 - z) * c + z * h, update, candidate, hidden)
    return _advanced(new, hidden, step, lengths)


@operator
def lstm_step(
    shares: Rows,
    step: Tensor,
    hidden: Tensor,
    cell: Tensor,
    *,
    weights: Tensor,
    gates: str,
    functions: tuple[Activation, Activation, Activation],
    peepholes: Tensor | None = None,
    norm_weights: Tensor | None = None,
    norm_bias: Tensor | None = None,
    projection: Tensor | None = None,
    projection_bias: Tensor | None = None,
    cell_limit: float | None = None,
    projection_limit: float | None = None,
    lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The next hidden state and cell. `functions` serve the gates, the candidate and the output.

    `gates` spells the order of input, forget, candidate and output, in the weights and in each
    vector. Without "i" or "f", that gate is one minus the other.
    """
    of_gates, of_candidate, of_cell = map(_applier, functions)
    width = cell.known_extent(1)
    sums = product(hidden, weights, row_of(shares, step))

    def gate(letter: str, seen: Tensor) -> Tensor:
        if letter not in gates:
            return pointwise(lambda other: 1 - other, gate("f" if letter == "i" else "i", seen))

        def own(vector: Tensor) -> Tensor:
            return part_of(vector, gates.index(letter), width)

        total = own(sums)
        if peepholes and letter != "c":
            total = pointwise(lambda t, p, c: t + p * c, total, own(peepholes), seen)
        if norm_weights and norm_bias:
            total = pointwise(
                lambda t, w, b: t * w + b, _standardised(total), own(norm_weights), own(norm_bias)
            )
        return (of_candidate if letter == "c" else of_gates)(total)

    opened = [gate(letter, cell) for letter in "ifc"]
    new_cell = limited(pointwise(lambda i, f, g, c: f * c + i * g, *opened, cell), cell_limit)
    new: Tensor = pointwise(lambda o, c: o * c, gate("o", new_cell), of_cell(new_cell))
    if projection:
        new = limited(product(new, projection, projection_bias), projection_limit)
    return _advanced(new, hidden, step, lengths), _advanced(new_cell, cell, step, lengths)


def _standardised(x: Tensor) -> Tensor:
    count = x.known_extent(1)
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
