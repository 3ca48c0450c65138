"""LSTM, for one step or a sequence. Its two variables follow its output among the results.

`asymmetric_quantize_inputs` says how LiteRT rounds float activations to multiply them by quantized
weights. Foveal does not round them at all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from foveal.core.dtypes import FLOAT32, INT8, INT16, UINT8, DType
from foveal.core.errors import InputError, UnsupportedError
from foveal.core.quantization import Quantization
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.tflite.common import LIMITS, real_weights, scaled, uniform
from foveal.formats.tflite.reader import BASIC_LSTM, TfliteTensor
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.codes import rescaling
from foveal.ops.nn import matrix, movement, recurrent
from foveal.ops.nn.recurrent import Activation, basic_lstm_cell
from foveal.ops.nn.recurrent_integer import (
    GATE_BITS,
    SUM_BITS,
    integer_basic_lstm_cell,
    integer_lstm,
)

converts = Converters()

Squash: TypeAlias = Literal["RELU", "RELU6", "RELU_N1_TO_1", "TANH"]
ByGate: TypeAlias = dict[str, Value]

_INTERMEDIATE_COUNT = 5
_CELL_BITS = range(9, 16)
_BASIC_CELL_BITS = 11


@dataclass(frozen=True)
class _Lstm:
    """An LSTM's options and its inputs after `x`. Gates go by their first letters."""

    input_weights: ByGate
    state_weights: ByGate
    peepholes: ByGate
    biases: ByGate
    projection: Value | None
    projection_bias: Value | None
    hidden: Value
    cell: Value
    norms: ByGate
    squash: Squash
    cell_clip: float
    projection_clip: float

    def __post_init__(self) -> None:
        gates = set(self.gates)
        require(
            gates >= set("fco")
            and set(self.state_weights) == set(self.biases) == gates
            and set(self.peepholes) in (set(), gates - {"c"})
            and set(self.norms) in (set(), gates),
            "some of its gates lack weights that the others have",
        )
        for kind in (self.input_weights, self.state_weights):
            require(all(each.rank == 2 for each in kind.values()), "its weights must be matrices")
            require(all(each.shape[0] == self.width for each in kind.values()), "its gates differ")
        vectors = [*self.biases.values(), *self.peepholes.values(), *self.norms.values()]
        require(all(each.shape == (self.width,) for each in vectors), "its gates differ")
        outputs = self.projection.shape if self.projection else (self.width, self.width)
        require(outputs == (self.output_width, self.width), "its output does not fit its state")

    @property
    def gates(self) -> str:
        return "".join(self.input_weights)

    @property
    def width(self) -> int:
        return self.input_weights["f"].shape[0]

    @property
    def output_width(self) -> int:
        return self.state_weights["f"].shape[1]

    def stacked(self, parts: ByGate, convert: Callable[[Value], Value]) -> Value:
        """A tensor of each gate, end to end. The candidate has no peephole, so another fills in."""
        return apply(movement.concatenate, [convert(parts.get(g, parts["f"])) for g in self.gates])

    def tensors(self, convert: Callable[[Value], Value]) -> dict[str, Any]:
        """The arguments that the float and the integer layer have in common."""
        arguments = {"weights": self.stacked(self.state_weights, convert)}
        if self.peepholes:
            arguments["peepholes"] = self.stacked(self.peepholes, convert)
        if self.norms:
            arguments["norm_weights"] = self.stacked(self.norms, convert)
            arguments["norm_bias"] = self.stacked(self.biases, convert)
        if self.projection:
            arguments["projection"] = convert(self.projection)
            if self.projection_bias:
                arguments["projection_bias"] = self.projection_bias
        one_direction = {name: idioms.unsqueeze(each, [0]) for name, each in arguments.items()}
        return {"gates": self.gates, **one_direction}

    def run(self, x: Value, intermediates: Sequence[TfliteTensor]) -> list[Value]:
        """The output and the two next states, for an `x` of time x batch x inputs."""
        state = [
            idioms.reshape(_codes(self.hidden), (x.shape[1], self.output_width)),
            idioms.reshape(_codes(self.cell), (x.shape[1], self.width)),
        ]
        # With layer normalisation, the bias is added after it.
        bias = None if self.norms else self.stacked(self.biases, _codes)
        types = x.dtype, self.hidden.dtype, self.cell.dtype
        if types == (FLOAT32,) * 3:
            shares = apply(matrix.dense, x, self.stacked(self.input_weights, real_weights), bias)
            node = make_node(recurrent.lstm, shares, *state, **self._float_arguments())
        elif types == (INT8, INT8, INT16) and len(intermediates) == _INTERMEDIATE_COUNT:
            arguments = self._integer_arguments(x, intermediates)
            weights = self.stacked(self.input_weights, _codes)
            # Only the sums of codes are wanted here; the layer applies each gate's scale.
            counted = idioms.with_quantization(weights, Quantization.of(1))
            shares = apply(matrix.dense, x, counted, bias)
            node = make_node(integer_lstm, shares, *state, **arguments)
        else:
            raise UnsupportedError("it must be float32, or int8 with an int16 cell")
        shapes = (*x.shape[:2], self.output_width), self.hidden.shape, self.cell.shape
        return list(map(idioms.reshape, node.outputs, shapes))

    def _float_arguments(self) -> dict[str, Any]:
        limits = LIMITS.get(self.squash)
        squash = Activation("clip", limits) if limits else Activation("tanh")
        return self.tensors(real_weights) | {
            "functions": [(Activation("sigmoid"), squash, squash)],
            "cell_limit": self.cell_clip if self.cell_clip > 0 else None,
            "projection_limit": self.projection_clip if self.projection_clip > 0 else None,
        }

    def _integer_arguments(self, x: Value, intermediates: Sequence[TfliteTensor]) -> dict[str, Any]:
        cell_scale, state = _scale(self.cell), uniform(self.hidden.quantization)
        cell_bits = round(-math.log2(cell_scale))
        if self.squash != "TANH" or cell_bits not in _CELL_BITS:
            raise UnsupportedError("in integers it needs tanh, and a cell scale of 2**-15 to 2**-9")
        inner = uniform(intermediates[-1].quantization)
        sum_scales = {
            gate: uniform(each.quantization).scales[0] if self.norms else 2.0**-SUM_BITS
            for gate, each in zip("ifco", intermediates, strict=False)
            if gate in self.gates
        }

        def factors(weights: ByGate, scale: float) -> list[float]:
            own = {gate: _scale(scaled(weights.get(gate, weights["f"]))) for gate in self.gates}
            return [_factor(own[gate], scale, sum_scales[gate]) for gate in self.gates]

        arguments = self.tensors(_codes) | {
            "share_factors": factors(self.input_weights, _scale(x)),
            "state_factors": factors(self.state_weights, state.scales[0]),
            "state_zero_point": state.zero_points[0],
            "cell_bits": cell_bits,
            "hidden_factor": _factor(2.0**-GATE_BITS, 2.0**-GATE_BITS, inner.scales[0]),
            "hidden_zero_point": inner.zero_points[0],
            "norm_scales": [_scale(each) for each in self.norms.values()],
            "cell_limit": _limit(self.cell_clip, cell_scale, INT16),
            "projection_limit": _limit(self.projection_clip, state.scales[0], INT8),
        }
        if self.peepholes:
            arguments["peephole_factors"] = factors(self.peepholes, 2.0**-cell_bits)
        if self.projection:
            scales = _scale(self.projection), inner.scales[0], state.scales[0]
            arguments["projection_factor"] = _factor(*scales)
        return arguments


def _swap_time_and_batch(x: Value) -> Value:
    return apply(movement.transpose, x, (1, 0, 2))


def _codes(x: Value) -> Value:
    return idioms.with_quantization(x, None)


def _scale(x: Value) -> float:
    return uniform(x.quantization).scales[0]


def _factor(left: float, right: float, result: float) -> float:
    """The factor from quanta of a product to those of a result, in float32 at each operation."""
    return float(rescaling(left * right, result))


def _limit(clip: float, scale: float, dtype: DType) -> int | None:
    """A clip in whole quanta, or `None` if it is less than one."""
    quanta = min(float(np.float32(clip) / np.float32(scale)), dtype.limits[1])
    return int(quanta) if quanta >= 1 else None


def _by_gate(**given: Value | None) -> ByGate:
    return {letter: value for letter, value in given.items() if value}


@converts("LSTM")
@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Value,
    w_i: Value | None = None,
    w_f: Value | None = None,
    w_c: Value | None = None,
    w_o: Value | None = None,
    r_i: Value | None = None,
    r_f: Value | None = None,
    r_c: Value | None = None,
    r_o: Value | None = None,
    peephole_i: Value | None = None,
    peephole_f: Value | None = None,
    peephole_o: Value | None = None,
    bias_i: Value | None = None,
    bias_f: Value | None = None,
    bias_c: Value | None = None,
    bias_o: Value | None = None,
    projection: Value | None = None,
    projection_bias: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    norm_i: Value | None = None,
    norm_f: Value | None = None,
    norm_c: Value | None = None,
    norm_o: Value | None = None,
    *,
    intermediates: Sequence[TfliteTensor],
    fused_activation_function: Squash,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = False,
    kernel_type: Literal["FULL"] = "FULL",
    asymmetric_quantize_inputs: bool = False,
    diagonal_recurrent_tensors: Literal[False] = False,
) -> list[Value]:
    """A full LSTM over a sequence, or over a single step if `x` has two axes."""
    if hidden is None or cell is None:
        raise InputError("it needs variables for its output and its cell")
    layer = _Lstm(
        _by_gate(i=w_i, f=w_f, c=w_c, o=w_o),
        _by_gate(i=r_i, f=r_f, c=r_c, o=r_o),
        _by_gate(i=peephole_i, f=peephole_f, o=peephole_o),
        _by_gate(i=bias_i, f=bias_f, c=bias_c, o=bias_o),
        projection,
        projection_bias,
        hidden,
        cell,
        _by_gate(i=norm_i, f=norm_f, c=norm_c, o=norm_o),
        fused_activation_function,
        cell_clip,
        proj_clip,
    )
    if x.rank == 2:
        y, *state = layer.run(idioms.unsqueeze(x, [0]), intermediates)
        return [idioms.squeeze(y, [0]), *state]
    require(x.rank == 3, f"its input must have two or three axes, not {x.shape}")
    y, *state = layer.run(x if time_major else _swap_time_and_batch(x), intermediates)
    return [y if time_major else _swap_time_and_batch(y), *state]


@converts(BASIC_LSTM)
def basic_lstm(
    x: Value,
    hidden: Value,
    weights: Value,
    bias: Value,
    cell: Value,
    *,
    kernel_type: Literal["BASIC"],
    fused_activation_function: Literal["TANH"],
    cell_clip: Literal[0] = 0,
    proj_clip: Literal[0] = 0,
    output_count: Literal[4],
) -> list[Value]:
    """One step of the basic kernel. Its last two outputs are the joined inputs and gate sums."""
    joined = apply(movement.concatenate, [x, hidden], -1)
    sums = apply(matrix.dense, joined, weights, bias)
    if x.dtype is sums.dtype is cell.dtype is FLOAT32:
        step = make_node(basic_lstm_cell, sums, cell)
    elif (x.dtype, cell.dtype) == (UINT8, INT16) and _scale(cell) == 2.0**-_BASIC_CELL_BITS:
        factor = _factor(_scale(x), _scale(weights), 2.0**-SUM_BITS)
        step = make_node(integer_basic_lstm_cell, sums, _codes(cell), factor, _BASIC_CELL_BITS)
    else:
        raise UnsupportedError("it must be float32, or uint8 with an int16 cell of scale 2**-11")
    *state, gates = step.outputs
    return [*state, joined, gates, *state]
