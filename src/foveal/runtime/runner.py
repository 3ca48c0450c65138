"""Runs a block as a chain of programs, cut wherever a value decides what comes next."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import TypeAlias

import numpy as np

from foveal.core.dtypes import Array, as_dtype
from foveal.core.errors import FovealError, InputError
from foveal.core.forks import delaying_forks
from foveal.core.garbage import collected_afterwards
from foveal.core.limits import ITERATIONS
from foveal.core.types import TensorType
from foveal.graph.block import Block, Pause, RunsApart
from foveal.graph.graph import Graph, Value, nodes_between, substituted
from foveal.graph.layers import Patterns
from foveal.runtime.auto import preferring, program_for
from foveal.runtime.executor import Signature, native_dtype, signature_of
from foveal.runtime.options import HOST, Options
from foveal.runtime.program import Program
from foveal.runtime.specialisations import Specialisations
from foveal.runtime.variation import Variation

MOST_CONTINUATIONS = 256

Observer: TypeAlias = Callable[[Program], object]


class Part:
    """What can be computed before the next decision, or up to the end.

    `arrivals` come from outside: a block's inputs, or the results of a layer that ran apart.
    `earlier` are the values whose arrays the parts before this one left.
    """

    def __init__(
        self,
        reached: list[Value] | Pause,
        arrivals: Sequence[Value],
        earlier: Sequence[Value],
        options: Options,
        patterns: Patterns,
    ) -> None:
        self.arrivals = arrivals
        known = dict.fromkeys([*earlier, *arrivals])
        self.pause = reached if isinstance(reached, Pause) else None
        results = _worth_keeping(reached, known) if isinstance(reached, Pause) else reached
        self.result_types = [value.type for value in results]
        # The last part lets go of the graph as traced, and with it of the weights' earlier forms.
        self.leaves = results if self.pause else []
        self.known = [*known, *self.leaves]
        self.reads = _read_by(results, known) if earlier else list(arrivals)
        inputs = {old: Value(old.type) if old.producer else old for old in self.reads}
        graph = Graph(tuple(inputs.values()), tuple(substituted(results, inputs)))
        self.program = program_for(graph, options, patterns)
        self.apart: tuple[RunsApart, Runner] | None = None
        if self.pause and isinstance(need := self.pause.need, RunsApart):
            self.apart = need, Runner(need.block, options, patterns.of_part(self.pause.position))
        self.continuations: weakref.WeakSet[Part] = weakref.WeakSet()

    def programs(self) -> Iterator[Program]:
        """Its own, and those that runs have reached from it."""
        yield self.program
        if self.apart:
            yield from self.apart[1].programs()
        for part in list(self.continuations):
            yield from part.programs()


class Runner:
    """A warm run traces nothing: each part is looked up by the value that led to it."""

    def __init__(self, block: Block, options: Options, patterns: Patterns | None = None) -> None:
        self._block, self._options, self._patterns = block, options, patterns or Patterns()
        self._variation = Variation()
        self._first_parts: Specialisations[Part] = Specialisations()
        # The least recently used goes first, so a stream of new counts spares the parts above it.
        self._next_part = functools.lru_cache(MOST_CONTINUATIONS)(
            functools.partial(_continuation, options, self._patterns)
        )

    def first_part(self, signature: Signature, fault: type[Exception] = InputError) -> Part:
        """`fault` is raised if the layers do not fit inputs of these shapes and types."""

        def specialise() -> Part:
            inputs = _values_of(signature)
            # The first shapes leave weights behind, which must be freed as soon as they can be.
            collecting = collected_afterwards if self._variation.has_varied else nullcontext
            try:
                with self._options.limits.in_force(), collecting():
                    return self._start(inputs)
            except InputError as error:
                raise fault(str(error)) from None

        return self._first_parts.find(signature) or self._first_parts.make(signature, specialise)

    def programs(self) -> Iterator[Program]:
        for part in self._first_parts.held():
            yield from part.programs()

    def _start(self, inputs: Sequence[Value]) -> Part:
        reached = self._block.start(inputs)
        if shapes := self._variation.rehearsal([value.shape for value in inputs]):
            self._rehearse(
                [Value(v.type._replace(shape=s)) for v, s in zip(inputs, shapes, strict=True)]
            )
        return Part(reached, inputs, (), self._options, self._patterns)

    def _rehearse(self, inputs: Sequence[Value]) -> None:
        """Shows the patterns which of their numbers vary. The model need not accept the shapes."""
        with suppress(FovealError):
            untimed = preferring(HOST, self._options)
            Part(self._block.start(inputs), inputs, (), untimed, self._patterns)

    def run(self, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        """`observe` is shown each program that runs."""
        part = self.first_part(signature_of(inputs))
        if not (part.pause or observe):
            return part.program.run(inputs)
        arrays: dict[Value, Array] = {}
        while True:
            if observe:
                observe(part.program)
            arrays.update(zip(part.arrivals, inputs, strict=True))
            results = part.program.run([arrays[v] for v in part.reads]) if part.result_types else []
            if not part.pause:
                return results
            arrays.update(zip(part.leaves, results, strict=True))
            needed = [v.data if v.is_constant else arrays[v] for v in part.pause.need.values]
            if part.apart:
                layer, runner = part.apart
                try:
                    with self._options.limits.in_force(), ITERATIONS.counting():
                        inputs = layer.drive(functools.partial(runner.run, observe=observe), needed)
                except InputError as error:
                    raise InputError(f"{part.pause.layer.label}: {error}") from None
                part = self._next_part(part, signature_of(inputs))
            else:
                inputs = ()
                part = self._next_part(
                    part, np.asarray(needed[0], native_dtype(needed[0])).tobytes()
                )


def _values_of(signature: Signature) -> list[Value]:
    return [Value(TensorType(shape, as_dtype(dtype))) for shape, dtype in signature]


def _continuation(
    options: Options, patterns: Patterns, part: Part, outcome: bytes | Signature
) -> Part:
    """`outcome` is the deciding value, or describes the results of the layer that ran apart."""
    assert part.pause
    patterns = patterns.of_part((part.pause.position, len(part.pause.answers)))
    with delaying_forks(), options.limits.in_force():
        if isinstance(outcome, bytes):
            (asked,) = part.pause.need.values
            contents = np.frombuffer(outcome, asked.dtype.numpy).reshape(asked.shape)
            after = Part(part.pause.with_contents(contents), (), part.known, options, patterns)
        else:
            arrivals = _values_of(outcome)
            after = Part(part.pause.with_results(arrivals), arrivals, part.known, options, patterns)
    part.continuations.add(after)
    return after


def _worth_keeping(pause: Pause, known: Mapping[Value, Hashable]) -> list[Value]:
    """The values that are needed now, and those on the way to them that may be read later.

    All else waits for a later part, where it can still fuse with its readers.
    """
    needed, live = pause.need.values, pause.live
    computed = [v for node in nodes_between(needed, known) for v in node.outputs if v not in known]
    waiting = nodes_between(live, {*known, *computed})
    # Which of its own intermediates the unfinished layer will read, nobody knows yet.
    unfinished = nodes_between(needed, {*known, *live})
    wanted = {*needed, *live}
    wanted.update(value for node in waiting for value in node.inputs)
    wanted.update(value for node in unfinished for value in node.outputs)
    return [value for value in computed if value in wanted]


def _read_by(results: Sequence[Value], known: Mapping[Value, Hashable]) -> list[Value]:
    read = {*results, *(value for node in nodes_between(results, known) for value in node.inputs)}
    return [value for value in known if value in read]
