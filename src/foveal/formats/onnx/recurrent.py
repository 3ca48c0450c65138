"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from foveal.core.dtypes import working_float
from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.recurrence import swap_time_and_batch, unroll
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import elementwise, matrix, movement, recurrent
from foveal.ops.nn.recurrent import Activation

converts = Converters()

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]

_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "affine": ("affine", (1.0, 0.0)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "relu": ("relu", ()),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "softsign": ("softsign", ()),
    "tanh": ("tanh", ()),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
}
"""Foveal's name for each, and the defaults of the alpha and beta that it takes."""


def _activations(
    names: Sequence[bytes], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> Iterator[Activation]:
    """Each function uses up only the parameters that it takes."""
    supplies = iter(alphas), iter(betas)
    for name in (each.decode(errors="replace") for each in names):
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"activation {name!r}")
        own, defaults = _ACTIVATIONS[name.lower()]
        yield Activation(own, tuple(map(next, supplies, defaults)), clip)


@dataclass(frozen=True)
class _Layer:
    """What the three operators share. Weights and states have a first axis of directions."""

    x: Value
    w: Value
    r: Value
    bias: Value | None
    lengths: Value | None
    direction: Direction
    layout: int
    hidden_size: int | None

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def width(self) -> int:
        return self.hidden_size or idioms.extent_of(self.r, -1)

    def own(self, name: str, given: Value | None, side: int, *shape: int) -> Value:
        """One direction's part of an input, which is zero if absent."""
        dtype, whole = working_float(self.x.dtype), (self.directions, *shape)
        if given is None:
            return idioms.filled(shape, 0, dtype)
        require(given.shape == whole, f"{name} must have shape {whole}, not {given.shape}")
        return idioms.as_type(idioms.subscript(given, [side]), dtype)

    def biases(self, side: int, gates: int) -> list[Value]:
        """That of the inputs, and that of the state."""
        size = gates * self.width
        return idioms.split(self.own("B", self.bias, side, 2 * size), 0, [size, size])

    def whole_bias(self, side: int, gates: int) -> Value:
        return apply(elementwise.add, *self.biases(side, gates))

    def run(
        self,
        cell: AnyOperator,
        gates: int,
        initial: Sequence[Value | None],
        settings: Callable[[int], tuple[Value, dict[str, Any]]],
    ) -> list[Value]:
        """`settings` gives a direction's bias, and what else its cell takes."""
        require(self.x.rank == 3 and self.x.dtype.is_float, f"X cannot be {self.x.type}")
        x = idioms.as_type(self._time_first(self.x), working_float(self.x.dtype))
        (_, batch, depth), size = x.shape, gates * self.width
        fits = self.lengths is None or self.lengths.shape == (batch,)
        require(fits, f"sequence_lens must have shape {(batch,)}")
        starts = [each and self._time_first(each) for each in initial]
        sides = []
        for side in range(self.directions):
            bias, arguments = settings(side)
            sequence, state = unroll(
                cell,
                apply(matrix.dense, x, self.own("W", self.w, side, size, depth), bias),
                [self.own("a state", each, side, batch, self.width) for each in starts],
                backwards=side == 1 or self.direction == "reverse",
                weights=idioms.swap_last_axes(self.own("R", self.r, side, size, self.width)),
                lengths=self.lengths,
                **arguments,
            )
            last = [self._cleared(idioms.unsqueeze(each, [0])) for each in state]
            sides.append([idioms.unsqueeze(self._cleared(sequence), [1]), *last])
        y, *states = (
            idioms.as_type(apply(movement.concatenate, parts, -3), self.x.dtype)
            for parts in zip(*sides, strict=True)
        )
        y = apply(movement.transpose, y, (2, 0, 1, 3)) if self.layout else y
        return [y, *map(self._time_first, states)]

    def _time_first(self, x: Value) -> Value:
        return swap_time_and_batch(x) if self.layout else x

    def _cleared(self, x: Value) -> Value:
        return apply(recurrent.zero_beyond, x, self.lengths) if self.lengths else x

    def functions(
        self, names: Sequence[bytes] | None, usual: Sequence[bytes], *parameters: Any
    ) -> list[tuple[Activation, ...]]:
        """Those of each direction."""
        count = len(usual)
        found = tuple(_activations(names or [*usual] * self.directions, *parameters))
        require(len(found) >= count * self.directions, f"a direction takes {count} activations")
        return [found[:count], found[count : 2 * count]]


@converts("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    layer = _Layer(x, w, r, bias, sequence_lens, direction, layout, hidden_size)
    functions = layer.functions(activations, [b"Tanh"], activation_alpha, activation_beta, clip)

    def settings(side: int) -> tuple[Value, dict[str, Any]]:
        return layer.whole_bias(side, 1), {"functions": functions[side]}

    return layer.run(recurrent.rnn_step, 1, [initial_h], settings)


@converts("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    layer = _Layer(x, w, r, bias, sequence_lens, direction, layout, hidden_size)
    usual = [b"Sigmoid", b"Tanh"]
    functions = layer.functions(activations, usual, activation_alpha, activation_beta, clip)

    def settings(side: int) -> tuple[Value, dict[str, Any]]:
        of_inputs, of_state = layer.biases(side, 3)
        of_gates, of_candidate = idioms.split(of_state, 0, [2 * layer.width, layer.width])
        shared = apply(
            elementwise.add, of_inputs, apply(movement.pad, of_gates, [(0, layer.width)])
        )
        return shared, {
            "candidate_bias": of_candidate,
            "functions": functions[side],
            "resets_product": bool(linear_before_reset),
        }

    return layer.run(recurrent.gru_step, 3, [initial_h], settings)


@converts("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0, 1] = 0,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    layer = _Layer(x, w, r, bias, sequence_lens, direction, layout, hidden_size)
    usual = [b"Sigmoid", b"Tanh", b"Tanh"]
    functions = layer.functions(activations, usual, activation_alpha, activation_beta, clip)

    def settings(side: int) -> tuple[Value, dict[str, Any]]:
        gate, candidate, output = functions[side]
        return layer.whole_bias(side, 4), {
            "gates": "io-c" if input_forget else "iofc",
            # The clip bounds the sums of the gates, and not the cell.
            "functions": (gate, candidate, Activation(output.name, output.parameters)),
            "peepholes": peepholes and layer.own("P", peepholes, side, 3 * layer.width),
        }

    return layer.run(recurrent.lstm_step, 4, [initial_h, initial_c], settings)
