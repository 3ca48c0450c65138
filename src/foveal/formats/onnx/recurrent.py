"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from foveal.core.dtypes import working_float
from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import elementwise, matrix, movement, recurrent
from foveal.ops.nn.recurrent import Activation

converts = Converters()

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]

_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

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
    """The named activations. Each uses up only those `alphas` and `betas` that it takes."""
    supplies = iter(alphas), iter(betas)
    for name in (each.decode(errors="replace") for each in names):
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"activation {name!r}")
        own, defaults = _ACTIVATIONS[name.lower()]
        yield Activation(own, tuple(map(next, supplies, defaults)), clip)


@dataclass(frozen=True)
class _RecurrentLayer:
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
        return len(_BACKWARDS[self.direction])

    @property
    def width(self) -> int:
        return self.hidden_size or idioms.extent_of(self.r, -1)

    def checked(self, name: str, given: Value, *shape: int) -> Value:
        """An input with this shape for each direction, in the type that the layer computes in."""
        whole = (self.directions, *shape)
        require(given.shape == whole, f"{name} must have shape {whole}, not {given.shape}")
        return idioms.as_type(given, working_float(self.x.dtype))

    def biases(self, gates: int) -> list[Value]:
        """The bias of the inputs, and that of the state."""
        size = gates * self.width
        both = self.bias or idioms.filled((self.directions, 2 * size), 0, self.x.dtype)
        return idioms.split(self.checked("B", both, 2 * size), 1, [size, size])

    def whole_bias(self, gates: int) -> Value:
        """The sum of both biases."""
        return apply(elementwise.add, *self.biases(gates))

    def run(
        self, layer: AnyOperator, bias: Value, initial: Sequence[Value | None], **settings: Any
    ) -> list[Value]:
        """The outputs and last states of the recurrent operator `layer`.

        One product gives the inputs' share of every gate, for all steps and directions.
        """
        require(self.x.rank == 3 and self.x.dtype.is_float, f"X cannot be {self.x.type}")
        x = idioms.as_type(self._time_first(self.x), working_float(self.x.dtype))
        (_, batch, depth), size = x.shape, bias.shape[1]
        fits = self.lengths is None or self.lengths.shape == (batch,)
        require(fits, f"sequence_lens must have shape {(batch,)}")
        columns = self.directions * size
        weights = idioms.reshape(self.checked("W", self.w, size, depth), (columns, depth))
        node = make_node(
            layer,
            apply(
                elementwise.add, apply(matrix.dense, x, weights), idioms.reshape(bias, (columns,))
            ),
            *[
                s and self.checked("a state", self._time_first(s), batch, self.width)
                for s in initial
            ],
            weights=self.checked("R", self.r, size, self.width),
            backwards=_BACKWARDS[self.direction],
            lengths=self.lengths,
            **settings,
        )
        y, *states = (idioms.as_type(each, self.x.dtype) for each in node.outputs)
        y = apply(movement.transpose, y, (2, 0, 1, 3)) if self.layout else y
        return [y, *map(self._time_first, states)]

    def _time_first(self, x: Value) -> Value:
        """`x` with its first two axes swapped, if the layout is batch first."""
        return apply(movement.transpose, x, (1, 0, *range(2, x.rank))) if self.layout else x

    def functions(
        self, names: Sequence[bytes] | None, defaults: Sequence[bytes], *parameters: Any
    ) -> list[tuple[Activation, ...]]:
        """The activations of each direction."""
        count = len(defaults)
        found = tuple(_activations(names or [*defaults] * self.directions, *parameters))
        require(len(found) >= count * self.directions, f"a direction takes {count} activations")
        return [found[side * count :][:count] for side in range(self.directions)]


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
    layer = _RecurrentLayer(x, w, r, bias, sequence_lens, direction, layout, hidden_size)
    functions = layer.functions(activations, [b"Tanh"], activation_alpha, activation_beta, clip)
    return layer.run(recurrent.rnn, layer.whole_bias(1), [initial_h], functions=functions)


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
    layer = _RecurrentLayer(x, w, r, bias, sequence_lens, direction, layout, hidden_size)
    defaults = [b"Sigmoid", b"Tanh"]
    functions = layer.functions(activations, defaults, activation_alpha, activation_beta, clip)
    of_inputs, of_state = layer.biases(3)
    of_gates, of_candidate = idioms.split(of_state, 1, [2 * layer.width, layer.width])
    return layer.run(
        recurrent.gru,
        apply(
            elementwise.add, of_inputs, apply(movement.pad, of_gates, [(0, 0), (0, layer.width)])
        ),
        [initial_h],
        candidate_bias=of_candidate,
        functions=functions,
        resets_product=bool(linear_before_reset),
    )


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
    layer = _RecurrentLayer(x, w, r, bias, sequence_lens, direction, layout, hidden_size)
    defaults = [b"Sigmoid", b"Tanh", b"Tanh"]
    functions = layer.functions(activations, defaults, activation_alpha, activation_beta, clip)
    return layer.run(
        recurrent.lstm,
        layer.whole_bias(4),
        [initial_h, initial_c],
        gates="io-c" if input_forget else "iofc",
        # The clip bounds the sums of the gates, and not the cell.
        functions=[(*others, output._replace(input_limit=None)) for *others, output in functions],
        peepholes=peepholes and layer.checked("P", peepholes, 3 * layer.width),
    )
