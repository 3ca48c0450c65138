"""A specialised graph, placed on back ends and ready to run."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.protocol import AnyBackend, Executable, Segment, WorksInPlace
from foveal.core.arrays import address_of
from foveal.core.dtypes import Array, as_dtype, dense
from foveal.core.errors import InputError
from foveal.core.types import TensorType
from foveal.graph.graph import Graph, Value
from foveal.graph.passes import optimise
from foveal.runtime.options import Options
from foveal.runtime.placement import place
from foveal.runtime.plan import Kernel, Plan


class _Bound(NamedTuple):
    """A compiled segment, and which of a run's arrays it reads and writes."""

    executable: Executable
    reads: Sequence[int]
    writes: Sequence[int]


class Program:
    """Placement happens at once, so refusals do too. Compiling waits for `compile` or a run."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph = graph = optimise(graph)
        self._placement = place(graph, options)
        self._results = [self._placement.storage.get(value, value) for value in graph.outputs]
        self._parts = list(self._segments())
        self._compiled: list[_Bound] | None = None
        self._compiling = threading.Lock()

        # A run's arrays are its inputs, then all that the segments hand on or back.
        made = [value for _, segment in self._parts for value in segment.outputs]
        self._made_shapes = [value.shape for value in made]
        self._made_dtypes = [value.dtype.numpy for value in made]
        self._slots = {value: slot for slot, value in enumerate([*graph.inputs, *made])}
        self._own_slots = [
            self._slots[value] if value in made and value not in self._results[:number] else None
            for number, value in enumerate(self._results)
        ]
        """For each result, the array that can be returned as it is, if there is one."""
        self._is_one_call = len(self._parts) == 1 and made == list(graph.outputs)

    @cached_property
    def plan(self) -> Plan:
        kernels = []
        for step in self._placement.steps:
            where, outlines = (step.backend.name, step.backend.device), step.schedule.outlines
            for each in outlines:
                types = (TensorType(step.group.shape_of(t), t.dtype) for t in each.results)
                results, cut = (
                    ", ".join(map(str, types)),
                    step.cut if each is outlines[-1] else each.cut,
                )
                kernels.append(Kernel(*where, each.operators, results, each.source, cut))
        return Plan(kernels, self._placement.refusals)

    def _segments(self) -> Iterator[tuple[AnyBackend, Segment[Any]]]:
        steps = self._placement.steps
        last_read = {v: number for number, s in enumerate(steps) for v in s.group.inputs.values()}
        last_read.update(dict.fromkeys(self._results, len(steps)))
        end = 0
        for backend, consecutive in itertools.groupby(steps, lambda step: step.backend):
            run = [(step.group, step.schedule) for step in consecutive]
            end += len(run)
            made = dict.fromkeys(value for group, _ in run for value in group.outputs.values())
            read = dict.fromkeys(value for group, _ in run for value in group.inputs.values())
            inputs = [value for value in read if value not in made and not value.is_constant]
            outputs = [value for value in made if last_read.get(value, -1) >= end]
            if len(run) == len(steps):
                # In the caller's own order, so that a run has nothing to rearrange.
                inputs = list(self._graph.inputs)
                outputs.sort(key=self._results.index)
            yield backend, Segment(run, inputs, outputs)

    def compile(self) -> list[_Bound]:
        with self._compiling:
            if self._compiled is None:
                self._compiled = [
                    _Bound(
                        backend.compile(segment),
                        [self._slots[value] for value in segment.inputs],
                        [self._slots[value] for value in segment.outputs],
                    )
                    for backend, segment in self._parts
                ]
            return self._compiled

    def run(self, inputs: Sequence[Array], made: list[Array] | None = None) -> list[Array]:
        """Takes arrays of the graph's input types. Every array returned is a new one."""
        if made is None:
            made = list(map(np.empty, self._made_shapes, self._made_dtypes))
        compiled = self._compiled or self.compile()
        if not self._is_one_call:
            return self._run_in_parts(compiled, [*inputs, *made])
        compiled[0].executable(inputs, made)
        return made

    def _run_in_parts(self, compiled: Sequence[_Bound], arrays: list[Array]) -> list[Array]:
        for executable, reads, writes in compiled:
            executable([arrays[slot] for slot in reads], [arrays[slot] for slot in writes])
        results = []
        for source, output, slot in zip(
            self._results, self._graph.outputs, self._own_slots, strict=True
        ):
            if slot is not None:
                array = arrays[slot]
            else:
                array = dense(
                    source.data if source.is_constant else arrays[self._slots[source]]
                ).copy()
            results.append(array.reshape(output.shape))
        return results

    def run_into(self, inputs: Sequence[Array], out: Sequence[Array]) -> list[Array]:
        """Kernels write straight into an array of `out` if it is dense and that harms no input."""
        _check_destinations(out, self._graph.outputs)
        direct = {
            slot: target
            for slot, target in zip(self._own_slots, out, strict=True)
            if slot is not None and dense(target) is target and self._spares(inputs, target)
        }
        types = enumerate(zip(self._made_shapes, self._made_dtypes, strict=True), len(inputs))
        made = [
            direct[slot].reshape(shape) if slot in direct else np.empty(shape, dtype)
            for slot, (shape, dtype) in types
        ]
        for slot, target, result in zip(self._own_slots, out, self.run(inputs, made), strict=True):
            if slot not in direct:
                target[...] = result
        return list(out)

    def _spares(self, inputs: Sequence[Array], target: Array) -> bool:
        return all(
            not np.may_share_memory(array, target)
            or (self._overwritable[number] and _is_same(array, target))
            for number, array in enumerate(inputs)
        )

    @cached_property
    def _overwritable(self) -> list[bool]:
        only = self.compile()[0].executable if self._is_one_call else None
        return [
            isinstance(only, WorksInPlace) and only.may_overwrite(number)
            for number in range(len(self._graph.inputs))
        ]


def _is_same(array: Array, other: Array) -> bool:
    forms = [(address_of(each), each.shape, each.strides) for each in (array, other)]
    return forms[0] == forms[1]


def _check_destinations(out: Sequence[Array], outputs: Sequence[Value]) -> None:
    if len(out) != len(outputs):
        raise InputError(f"out must hold {len(outputs)} array(s), not {len(out)}")
    for number, (target, output) in enumerate(zip(out, outputs, strict=True)):
        if not isinstance(target, np.ndarray) or not target.flags.writeable:
            raise InputError(f"out must be a writable array of {output.type}")
        if target.shape != output.shape or as_dtype(target.dtype) is not output.dtype:
            found = TensorType(target.shape, as_dtype(target.dtype))
            raise InputError(f"out must be {output.type}, not {found}")
        if any(np.shares_memory(target, other) for other in out[:number]):
            raise InputError("the arrays of out must not overlap each other")
