"""SVDF: a bank of filters over features and then over time, as in keyword spotters.

Its variable holds each filter's latest responses, oldest first, and follows its output among the
results. `asymmetric_quantize_inputs` says how LiteRT rounds float activations to multiply them by
quantized weights. Foveal does not round them at all.
"""

from __future__ import annotations

from foveal.core.dtypes import FLOAT32, INT8, INT16, INT32, DType
from foveal.core.errors import InputError, UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.tflite.common import FusedActivation, activated, real_weights, uniform
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.codes import rescaling
from foveal.ops.nn import conversion, elementwise, matrix

converts = Converters()


@converts("SVDF")
def svdf(
    x: Value,
    feature_weights: Value,
    time_weights: Value,
    bias: Value | None = None,
    state: Value | None = None,
    *,
    out: TfliteTensor,
    rank: int,
    fused_activation_function: FusedActivation = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    """One step, in which each unit of the output sums `rank` consecutive filters."""
    if state is None:
        raise InputError("it needs a variable for its state")
    require(x.rank == feature_weights.rank == time_weights.rank == 2, "it takes matrices")
    batch, (filters, memory) = x.shape[0], time_weights.shape
    require(feature_weights.shape[0] == filters and memory, "its two weights do not fit each other")
    require(rank > 0 and filters % rank == 0, f"rank {rank} does not divide {filters} filters")
    require(state.shape == (batch, filters * memory), f"its state cannot have shape {state.shape}")
    require(not bias or bias.shape == (filters // rank,), "its bias needs a number for each unit")

    if x.dtype is state.dtype is FLOAT32:
        state = _advanced(state, apply(matrix.dense, x, real_weights(feature_weights)), memory)
        sums = _unit_sums(state, real_weights(time_weights), bias, rank)
        return [activated(sums, fused_activation_function), state]

    types = [each.dtype for each in (x, feature_weights, time_weights, state, out)]
    if types != [INT8, INT8, INT16, INT16, INT8]:
        raise UnsupportedError("it must be float32, or int8 with int16 time weights and state")
    require(not bias or bias.dtype is INT32, "in integers its bias must be int32")
    # LiteRT's integer kernel demands this activation, and then only saturates.
    if fused_activation_function != "RELU":
        raise UnsupportedError(f"in integers it needs RELU, not {fused_activation_function}")
    x_scale, result = uniform(x.quantization).scales[0], uniform(out.quantization)
    feature_scale, time_scale, state_scale = map(
        _symmetric_scale, (feature_weights, time_weights, state)
    )
    totals = apply(matrix.dense, x, feature_weights)
    responses = _requantized(totals, x_scale * feature_scale, state_scale, 0, INT16)
    state = _advanced(state, responses, memory)
    sums = _unit_sums(state, time_weights, bias, rank)
    y = _requantized(sums, state_scale * time_scale, result.scales[0], result.zero_points[0], INT8)
    return [y, state]


def _advanced(state: Value, responses: Value, memory: int) -> Value:
    """The state without each filter's oldest response, and with its new one."""
    history = idioms.reshape(state, (*responses.shape, memory))
    kept = idioms.subscript(history, [..., slice(1, None)])
    newest = idioms.with_quantization(idioms.unsqueeze(responses, [-1]), state.quantization)
    return idioms.reshape(idioms.concatenate([kept, newest], -1), state.shape)


def _unit_sums(state: Value, time_weights: Value, bias: Value | None, rank: int) -> Value:
    """The weighted sum of each unit's responses, plus its bias. Of codes, it is an integer."""
    batch, (filters, memory) = state.shape[0], time_weights.shape
    units, depth = filters // rank, rank * memory
    rows = idioms.reshape(state, (batch, units, 1, depth))
    columns = idioms.reshape(time_weights, (units, depth, 1))
    sums = idioms.reshape(apply(matrix.matmul, rows, columns), (batch, units))
    return apply(elementwise.add, sums, bias) if bias else sums


def _symmetric_scale(codes: Value) -> float:
    held = uniform(codes.quantization)
    if held.zero_points[0]:
        raise UnsupportedError("in integers its weights and state need a zero point of 0")
    return held.scales[0]


def _requantized(sums: Value, quantum: float, scale: float, zero_point: int, dtype: DType) -> Value:
    """Integer sums that count `quantum`s as codes of `scale`, by way of one float32 factor."""
    factor = float(rescaling(quantum, scale))
    quanta = apply(elementwise.multiply, idioms.as_type(sums, FLOAT32), factor)
    return apply(conversion.quantize, quanta, 1, zero_point, dtype)
