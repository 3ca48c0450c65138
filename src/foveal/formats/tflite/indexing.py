"""Operators that read, write or give indices."""

from __future__ import annotations

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.reader import Tensor
from foveal.formats.tflite.results import real
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import gathering, reduction

converts = Converters()


def _arg_extreme(operator: AnyOperator) -> Build:
    def convert(x: Value, axis: Value, *, out: Tensor, output_type: int = 0) -> Value:
        """`output_type` repeats the type of the output."""
        found = apply(operator, x, idioms.scalar("axis", axis), nan="only_first")
        return idioms.as_type(found, out.dtype)

    return convert


converts.add(
    {
        "ARG_MAX": _arg_extreme(reduction.arg_max),
        "ARG_MIN": _arg_extreme(reduction.arg_min),
        "GATHER_ND": lambda x, indices: apply(gathering.gather_nd, x, indices),
    }
)


@converts("GATHER")
def gather(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    return idioms.gather(x, indices, axis, batch_dims + (indices.rank if batch_dims < 0 else 0))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Value, rows: Value, *, out: Tensor) -> Value:
    return idioms.gather(real(rows) if out.dtype.is_float else rows, indices, 0)


@converts("REVERSE_SEQUENCE")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    return apply(gathering.reverse_sequences, x, lengths, seq_dim, batch_dim)
