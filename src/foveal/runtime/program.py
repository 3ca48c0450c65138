"""A specialised graph, placed on back ends and ready to run."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.device_array import AnyArray, DeviceArray, assign, copy_to, overlap
from foveal.backends.protocol import AnyBackend, Executable, HasMemory, Segment, WorksInPlace
from foveal.backends.timing import example_of
from foveal.core.arrays import address_of
from foveal.core.dtypes import Array, as_dtype, dense
from foveal.core.errors import InputError
from foveal.core.limits import require_within
from foveal.core.types import TensorType
from foveal.graph.graph import Graph, Value
from foveal.graph.layers import Patterns
from foveal.graph.memory import peak_bytes
from foveal.graph.passes import optimise
from foveal.runtime.devices import through_the_host
from foveal.runtime.options import Options
from foveal.runtime.placement import Step, place
from foveal.runtime.plan import Kernel, Plan, types_of
from foveal.runtime.profile import KernelProfile, Profile, profile_segment


class _Bound(NamedTuple):
    """A compiled segment, and which of a run's arrays it reads and writes."""

    executable: Executable
    reads: Sequence[int]
    writes: Sequence[int]
    call: Executable
    """The executable, made to take the arrays of the program's home."""


class Program:
    """Placement happens at once, so refusals do too. Compiling waits for `compile` or a run."""

    def __init__(self, graph: Graph, options: Options, patterns: Patterns | None = None) -> None:
        require_within("total_bytes", peak_bytes(graph), "the size in bytes of all live tensors")
        self._graph = graph = optimise(graph, options.precision)
        self._placement = place(graph, options, patterns or Patterns())
        self._results = [self._placement.storage.get(value, value) for value in graph.outputs]
        self._parts = list(self._segments())
        self._compiled: list[_Bound] | None = None
        self._compiling = threading.Lock()
        self._home = home = options.home
        self._empty: Callable[..., Any] = functools.partial(DeviceArray, home) if home else np.empty

        # A run's arrays are its inputs, then all that the segments hand on or back.
        made = [value for _, segment in self._parts for value in segment.outputs]
        self._made_shapes = [value.shape for value in made]
        self._made_dtypes = [value.dtype.numpy for value in made]
        self._slots = {value: slot for slot, value in enumerate([*graph.inputs, *made])}
        unclaimed = {value: self._slots[value] for value in made}
        self._own_slots = [unclaimed.pop(value, None) for value in self._results]
        """For each result, the array that can be returned as it is, if there is one."""
        self._is_one_call = len(self._parts) == 1 and made == list(graph.outputs)

    @property
    def steps(self) -> Sequence[Step]:
        return self._placement.steps

    @cached_property
    def plan(self) -> Plan:
        kernels = []
        for step in self._placement.steps:
            where, outlines = (step.backend.name, step.backend.device), step.schedule.outlines
            for each in outlines:
                results = types_of(step.group, each.results)
                cut = step.cut if each is outlines[-1] else each.cut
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
                outputs = [value for value in dict.fromkeys(self._results) if value in made]
            yield backend, Segment(run, inputs, outputs)

    def compile(self) -> list[_Bound]:
        with self._compiling:
            if self._compiled is None:
                self._compiled = [self._bind(*part) for part in self._parts]
            return self._compiled

    def _bind(self, backend: AnyBackend, segment: Segment[Any]) -> _Bound:
        executable = backend.compile(segment)
        reads, writes = ([self._slots[v] for v in vs] for vs in (segment.inputs, segment.outputs))
        is_away = self._home and not (
            isinstance(backend, HasMemory) and backend.memory is self._home
        )
        return _Bound(
            executable, reads, writes, through_the_host(executable) if is_away else executable
        )

    def run(self, inputs: Sequence[Array], made: list[Array] | None = None) -> list[Array]:
        """Takes arrays of the graph's input types. Every array returned is a new one."""
        if made is None:
            made = list(map(self._empty, self._made_shapes, self._made_dtypes))
        compiled = self._compiled or self.compile()
        if not self._is_one_call:
            return self._run_in_parts(compiled, [*inputs, *made])
        compiled[0].call(inputs, made)
        return made

    def _run_in_parts(self, compiled: Sequence[_Bound], arrays: list[Any]) -> list[Array]:
        for _, reads, writes, call in compiled:
            call([arrays[slot] for slot in reads], [arrays[slot] for slot in writes])
        results = []
        for source, output, slot in zip(
            self._results, self._graph.outputs, self._own_slots, strict=True
        ):
            if slot is not None:
                array = arrays[slot]
            else:
                held = source.data if source.is_constant else arrays[self._slots[source]]
                array = copy_to(self._home, held)
            results.append(array.reshape(output.shape))
        return results

    def profile(self, inputs: Sequence[Array] | None = None) -> Profile:
        """Without inputs, it makes some up."""
        if inputs is None:
            inputs = [example_of(value.type) for value in self._graph.inputs]
        arrays = [*map(np.asarray, inputs), *map(np.empty, self._made_shapes, self._made_dtypes)]
        kernels: list[KernelProfile] = []
        for (backend, segment), bound in zip(self._parts, self.compile(), strict=True):
            read, made = ([arrays[slot] for slot in slots] for slots in (bound.reads, bound.writes))
            kernels += profile_segment(backend, segment, bound.executable, read, made)
        return Profile(kernels)

    def run_into(self, inputs: Sequence[Array], out: Sequence[Array]) -> list[Array]:
        """Kernels write straight into an array of `out` if it is dense and that harms no input."""
        _check_destinations(out, self._graph.outputs)
        if self._is_one_call and all(self._can_write(target, inputs) for target in out):
            return self.run(inputs, list(out))
        direct = {
            slot: target
            for slot, target in zip(self._own_slots, out, strict=True)
            if slot is not None and self._can_write(target, inputs)
        }
        types = enumerate(zip(self._made_shapes, self._made_dtypes, strict=True), len(inputs))
        made = [
            direct[slot].reshape(shape) if slot in direct else self._empty(shape, dtype)
            for slot, (shape, dtype) in types
        ]
        for slot, target, result in zip(self._own_slots, out, self.run(inputs, made), strict=True):
            if slot not in direct:
                assign(target, result)
        return list(out)

    def _can_write(self, target: AnyArray, inputs: Sequence[Array]) -> bool:
        if isinstance(target, DeviceArray):
            return target.memory is self._home and not any(overlap(target, x) for x in inputs)
        return (
            not self._home
            and dense(target) is target
            and all(
                not np.may_share_memory(array, target)
                or (self._overwritable[number] and _is_same(array, target))
                for number, array in enumerate(inputs)
            )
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


def _check_destinations(out: Sequence[AnyArray], outputs: Sequence[Value]) -> None:
    if len(out) != len(outputs):
        raise InputError(f"out must hold {len(outputs)} array(s), not {len(out)}")
    for number, (target, output) in enumerate(zip(out, outputs, strict=True)):
        is_writable = isinstance(target, np.ndarray) and target.flags.writeable
        if not (is_writable or isinstance(target, DeviceArray)):
            raise InputError(f"out must be a writable array of {output.type}")
        if target.shape != output.shape or as_dtype(target.dtype) is not output.dtype:
            found = TensorType(target.shape, as_dtype(target.dtype))
            raise InputError(f"out must be {output.type}, not {found}")
        if number and any(overlap(target, other) for other in out[:number]):
            raise InputError("the arrays of out must not overlap each other")
