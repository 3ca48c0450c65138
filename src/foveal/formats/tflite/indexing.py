"""Operators that read, write or give indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.common import plain, real_weights
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value, constant
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import gathering, reduction, scattering, sorting
from foveal.ops.nn.index_ranges import checked_indices

converts = Converters()


def _from_the_start(indices: Value, extents: Sequence[int]) -> Value:
    """The indices, checked to lie within `extents`, since none counts from the end in TFLite."""
    return apply(checked_indices, indices, [0] * len(extents), [n - 1 for n in extents])


def _coordinates(indices: Value, shape: Sequence[int]) -> Value:
    """Rows of coordinates, checked to lie within `shape`. The operator rejects malformed ones."""
    fits = indices.rank and 0 < indices.shape[-1] <= len(shape)
    return _from_the_start(indices, shape[: indices.shape[-1]]) if fits else indices


def _arg_extreme(operator: AnyOperator) -> Build:
    def convert(x: Value, axis: Value, *, out: TfliteTensor, output_type: int = 0) -> Value:
        # `output_type` repeats the type of the output.
        found = apply(operator, x, idioms.integer("axis", axis), nan="loses")
        return idioms.as_type(found, out.dtype)

    return convert


converts.add(
    {
        "ARG_MAX": _arg_extreme(reduction.arg_max),
        "ARG_MIN": _arg_extreme(reduction.arg_min),
        "GATHER_ND": lambda x, indices: apply(
            gathering.gather_nd, x, _coordinates(indices, x.shape)
        ),
        "WHERE": lambda flags: idioms.true_positions(plain(flags)),
    }
)


@converts("GATHER")
def gather(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    indices = _from_the_start(indices, [idioms.extent_of(x, axis)])
    return idioms.gather(x, indices, axis, batch_dims + (indices.rank if batch_dims < 0 else 0))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Value, rows: Value, *, out: TfliteTensor) -> Value:
    return gather(real_weights(rows) if out.dtype.is_float else rows, indices)


@converts("REVERSE_SEQUENCE")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    return apply(gathering.reverse_sequences, x, lengths, seq_dim, batch_dim)


@converts("SCATTER_ND")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    """Zeros, with the updates added at `indices`. Codes are added as plain integers."""
    zero = constant(np.zeros((), updates.dtype.numpy))
    zeros = idioms.broadcast_to(zero, idioms.size_list("shape", shape))
    terms = idioms.with_quantization(updates, None)
    return idioms.scatter_nd(zeros, _coordinates(indices, zeros.shape), terms, "add")


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    alike = idioms.with_quantization(update, x.quantization)
    return apply(scattering.update_slice, x, alike, starts)


@converts("TOPK_V2")
def top_k(x: Value, k: Value) -> tuple[Value, ...]:
    return make_node(sorting.top_k, x, idioms.size("k", k)).outputs


@converts("ONE_HOT")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    return idioms.one_hot(indices, idioms.size("depth", depth), on, off, axis)
