"""Operators that read, write or give indices."""

from __future__ import annotations

from foveal.core.dtypes import INT64
from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import gathering, reduction

converts = Converters()


def _arg_extreme(operator: AnyOperator) -> Build:
    def convert(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        found = apply(operator, x, axis, keepdims=bool(keepdims), last=bool(select_last_index))
        return idioms.as_type(found, INT64)

    return convert


converts.add(
    {
        "ArgMax": _arg_extreme(reduction.arg_max),
        "ArgMin": _arg_extreme(reduction.arg_min),
        "Gather": lambda x, indices, *, axis=0: idioms.gather(x, indices, axis),
    }
)


@converts("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return apply(gathering.gather_elements, x, indices, axis)


@converts("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return apply(gathering.gather_nd, x, indices, batch_dims=batch_dims)


@converts("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return apply(gathering.reverse_sequences, x, lengths, time_axis, batch_axis)
