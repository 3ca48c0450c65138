"""Traces a block in parts, each of which ends where a value decides what comes next."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from foveal.core.dtypes import as_dtype
from foveal.core.errors import FovealError
from foveal.core.garbage import collected_afterwards
from foveal.core.interrupts import Bracket
from foveal.core.types import TensorType
from foveal.graph.block import Block, Pause, RunsApart
from foveal.graph.definitions import defined_in_passing
from foveal.graph.graph import Graph, Value, nodes_between, substituted
from foveal.graph.layers import Patterns
from foveal.runtime.auto import preferring, program_for
from foveal.runtime.executor import Signature
from foveal.runtime.options import HOST, Options
from foveal.runtime.routes import Route, Stop
from foveal.runtime.variation import Variation


class TracedPart:
    """`arrivals` come from outside: a block's inputs, or the results of a layer that ran apart.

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
        known = dict.fromkeys([*earlier, *arrivals])
        self._options, self._pause = options, reached if isinstance(reached, Pause) else None
        results = _worth_keeping(reached, known) if isinstance(reached, Pause) else reached
        self.result_types = [value.type for value in results]
        # The last part lets go of the graph as traced, and with it of the weights' earlier forms.
        self._known = [*known, *(results if self._pause else [])]
        reads = _read_by(results, known) if earlier else list(arrivals)
        inputs = {old: Value(old.type) if old.producer else old for old in reads}
        graph = Graph(tuple(inputs.values()), tuple(substituted(results, inputs)))
        self.program = program_for(graph, options, patterns)
        slots = {value: slot for slot, value in enumerate(self._known)}
        stop = _stop_at(self._pause, slots) if self._pause else None
        self.summary = Route([slots[value] for value in reads], stop)

    @property
    def subgraph(self) -> Block:
        """That of the layer which it stops at, and which runs apart."""
        assert self._pause
        assert isinstance(self._pause.need, RunsApart)
        return self._pause.need.block

    def continued(self, outcome: bytes | Signature, patterns: Patterns) -> TracedPart:
        assert self._pause
        with self._options.limits.in_force():
            if isinstance(outcome, bytes):
                (asked,), arrivals = self._pause.need.values, []
                contents = np.frombuffer(outcome, asked.dtype.numpy).reshape(asked.shape)
                reached = self._pause.with_contents(contents)
            else:
                reached = self._pause.with_results(arrivals := _values_of(outcome))
            return TracedPart(reached, arrivals, self._known, self._options, patterns)


def first_part(
    block: Block, signature: Signature, options: Options, patterns: Patterns, variation: Variation
) -> TracedPart:
    inputs = _values_of(signature)
    # The first shapes leave weights behind, which must be freed as soon as they can be.
    in_passing = collected_afterwards().around(defined_in_passing())
    with options.limits.in_force(), in_passing if variation.has_varied else Bracket():
        reached = block.start(inputs)
        if shapes := variation.rehearsal([value.shape for value in inputs]):
            made_up = [Value(v.type._replace(shape=s)) for v, s in zip(inputs, shapes, strict=True)]
            _rehearse(block, made_up, options, patterns)
        return TracedPart(reached, inputs, (), options, patterns)


def _rehearse(block: Block, inputs: Sequence[Value], options: Options, patterns: Patterns) -> None:
    """Shows the patterns which of their numbers vary. The model need not accept the shapes."""
    with suppress(FovealError), defined_in_passing():
        TracedPart(block.start(inputs), inputs, (), preferring(HOST, options), patterns)


def _values_of(signature: Signature) -> list[Value]:
    return [Value(TensorType(shape, as_dtype(dtype))) for shape, dtype in signature]


def _stop_at(pause: Pause, slots: Mapping[Value, int]) -> Stop:
    need = pause.need
    needed = [np.asarray(v.data) if v.is_constant else slots[v] for v in need.values]
    stop = Stop(pause.layer.label, str(need), pause.position, len(pause.answers), needed)
    if not isinstance(need, RunsApart):
        return stop
    return stop._replace(procedure=need.procedure.as_plain(), argument_count=need.argument_count)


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
