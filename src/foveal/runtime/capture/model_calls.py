"""A model that a jitted function calls. With a warm cache, its result types need no trace of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from foveal.core.dtypes import as_dtype
from foveal.core.errors import UnsupportedError
from foveal.core.shape_functions import ShapeFunction
from foveal.core.symbols import Symbols, symbols_for
from foveal.core.types import TensorType
from foveal.graph.fingerprint import Fingerprint
from foveal.graph.graph import Graph, Value, substituted
from foveal.ir.shapes import Dim, ShapeSpace, example_of, key_of, simplified
from foveal.ir.shapes.composition import composed
from foveal.ir.shapes.functions import guard_function, shape_function
from foveal.runtime.persist.program_cache import MOST_STORED, ProgramCache, remembered

Tracer: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]
"""Gives a model's results for some inputs."""


class ModelCall(NamedTuple):
    """A call of a model in a recording. The model's layers are traced only if it is planned."""

    digest: Hashable
    """The model's digest or, where it has none, an object that stands for it in this process."""
    inputs: tuple[Value, ...]
    stand_ins: Sequence[Value]
    """The values that the function was given in place of the results."""
    trace: Tracer


def tracing_once(trace: Tracer) -> Tracer:
    """A tracer that copies its earlier graph when it meets the same fixed input types again."""

    @functools.cache
    def traced(*types: TensorType) -> tuple[list[Value], Sequence[Value]]:
        return (inputs := list(map(Value, types))), trace(inputs)

    def results(given: Sequence[Value]) -> Sequence[Value]:
        if any(value.is_symbolic or value.is_constant for value in given):
            return trace(given)
        inputs, outputs = traced(*(value.type for value in given))
        return substituted(outputs, dict(zip(inputs, given, strict=True)))

    return results


def result_types(
    trace: Tracer, inputs: Sequence[Value], cache: ProgramCache | None
) -> list[TensorType]:
    """The types of a model's results, or none at all if one is a constant that must be traced.

    Constant floats may differ from call to call and seldom decide a shape, so it tries without.
    """
    general = [Value(v.type) if v.is_constant and v.dtype.is_float else v for v in inputs]
    with suppress(UnsupportedError):
        if general != list(inputs) and (found := _types_for(trace, general, cache)):
            return found
    return _types_for(trace, inputs, cache)


def _types_for(
    trace: Tracer, inputs: Sequence[Value], cache: ProgramCache | None
) -> list[TensorType]:
    """The result types, from the disk cache if it has them.

    The model's guards become guards on the inputs' dimensions.
    """
    sizes = [simplified(n) for value in inputs if not value.is_constant for n in value.shape]
    dimensions = list(map(example_of, sizes))
    kinds = [key_of(size) if type(size) is Dim else None for size in sizes]
    symbols = symbols_for(dimensions, kinds, dimensions)
    infer = functools.partial(_inferred, trace, inputs, dimensions, symbols)
    fingerprint = cache and Fingerprint.of(
        Graph((), tuple(value for value in inputs if value.is_constant)),
        [(value.is_constant, value.rank, *value.type[1:]) for value in inputs],
        [[s.leader] if s else n for n, s in zip(dimensions, symbols, strict=True)],
    )
    for place in (*range(MOST_STORED), dimensions):
        topic = "result types", fingerprint and fingerprint.digest, place
        guards, extents, types = remembered(cache if fingerprint else None, topic, infer)
        if all(ShapeFunction(*guards)(dimensions)):
            break
    composed(ShapeFunction(*guards), sizes)
    remaining = iter(composed(ShapeFunction(*extents), sizes))
    return [
        TensorType(tuple([next(remaining) for _ in range(rank)]), as_dtype(dtype))
        for rank, dtype in types
    ]


def _inferred(
    trace: Tracer, inputs: Sequence[Value], dimensions: Sequence[int], symbols: Symbols
) -> Any:
    """Traces a model for its guards and its results' extents and types, as plain values."""
    space = ShapeSpace()
    remaining = iter(space.add(dimensions, symbols))

    def renewed(value: Value) -> Value:
        return Value(value.type._replace(shape=tuple([next(remaining) for _ in value.shape])))

    results = trace([value if value.is_constant else renewed(value) for value in inputs])
    results = () if any(value.is_constant for value in results) else results
    extents = shape_function(n for value in results for n in value.shape)
    types = [(value.rank, value.dtype.numpy.name) for value in results]
    return guard_function(space).plain, extents.plain, types
