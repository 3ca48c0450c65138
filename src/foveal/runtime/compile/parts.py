"""Traces a block in parts, each of which ends where a value decides what comes next."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from foveal.core.dtypes import as_dtype
from foveal.core.types import TensorType
from foveal.graph.graph import Graph, Value, nodes_between, substituted
from foveal.graph.trace.region import GraphBreak, OutlinedRun, Region
from foveal.ir.shapes import ShapeSpace
from foveal.runtime.compile.auto import program_for
from foveal.runtime.compile.program import Program
from foveal.runtime.execute.dispatcher import TraceRequest
from foveal.runtime.execute.executor import Signature, dimensions_of
from foveal.runtime.execute.routes import Decision, Route, Stop
from foveal.runtime.options import Options


class TracedPart:
    """`arrivals` come from outside: a block's inputs, or the results of a layer that ran apart.

    `earlier` are the values whose arrays the parts before this one left.
    """

    def __init__(
        self,
        reached: list[Value] | GraphBreak,
        arrivals: Sequence[Value],
        earlier: Sequence[Value],
        space: ShapeSpace,
        options: Options,
        request: TraceRequest,
    ) -> None:
        known = dict.fromkeys([*earlier, *arrivals])
        self._space, self._options, self._request = space, options, request
        self._pause = reached if isinstance(reached, GraphBreak) else None
        results = _worth_keeping(reached, known) if isinstance(reached, GraphBreak) else reached
        self.result_types = [value.type for value in results]
        # The last part lets go of the graph as traced, and with it of the weights' earlier forms.
        self._known = [*known, *(results if self._pause else [])]
        reads = _read_by(results, known) if earlier else list(arrivals)
        inputs = {old: Value(old.type) if old.producer else old for old in reads}
        graph = Graph(tuple(inputs.values()), tuple(substituted(results, inputs)))
        self._work: Graph | Program = graph
        slots = {value: slot for slot, value in enumerate(self._known)}
        stop = _stop_at(self._pause, slots) if self._pause else None
        self.summary = Route([slots[value] for value in reads], stop)
        self._resumed = space.checkpoint()

    @property
    def program(self) -> Program:
        if isinstance(graph := self._work, Graph):
            with self._resumed(), self._options.limits.in_force():
                self._work = program_for(graph, self._options, self._space, self._request)
        assert isinstance(self._work, Program)
        return self._work

    @property
    def subgraph(self) -> Region:
        """That of the layer which it stops at, and which runs apart."""
        assert self._pause
        assert isinstance(self._pause.need, OutlinedRun)
        return self._pause.need.block

    def continued(self, outcome: Decision | Signature, request: TraceRequest) -> TracedPart:
        """It goes on from what tracing alone had found, so that it does so alike every time."""
        assert self._pause
        space, arrivals = self._space, []
        with self._resumed(), self._options.limits.in_force():
            symbols = request.symbols[len(space.dimensions) :]
            if not isinstance(outcome, Decision):
                arrivals = _values_of(outcome, space.add(dimensions_of(outcome), symbols))
                reached = self._pause.with_results(arrivals)
            else:
                (asked,), sizes = self._pause.need.values, space.add(outcome.numbers, symbols)
                contents = np.frombuffer(outcome.contents, asked.dtype.numpy)
                reached = self._pause.with_contents(sizes if outcome.are_sizes else contents)
            return TracedPart(reached, arrivals, self._known, space, self._options, request)


def first_part(
    block: Region, signature: Signature, options: Options, request: TraceRequest
) -> TracedPart:
    """Where guards fix or equate symbols it traces again, so that more can be folded and shared."""
    symbols = request.symbols
    with options.limits.in_force():
        while True:
            space = ShapeSpace()
            inputs = _values_of(signature, space.add(dimensions_of(signature), symbols))
            reached = block.start(inputs)
            if space.needed_symbols == space.symbols:
                return TracedPart(reached, inputs, (), space, options, request)
            symbols = space.needed_symbols


def _values_of(signature: Signature, sizes: Sequence[int]) -> list[Value]:
    extents = iter(sizes)
    return [
        Value(TensorType(tuple([next(extents) for _ in shape]), as_dtype(dtype)))
        for shape, dtype in signature
    ]


def _stop_at(pause: GraphBreak, slots: Mapping[Value, int]) -> Stop:
    need = pause.need
    needed = [np.asarray(v.data) if v.is_constant else slots[v] for v in need.values]
    stop = Stop(pause.layer.label, str(need), pause.position, len(pause.answers), needed)
    if not isinstance(need, OutlinedRun):
        return stop
    return stop._replace(procedure=need.procedure.as_plain(), argument_count=need.argument_count)


def _worth_keeping(pause: GraphBreak, known: Mapping[Value, Hashable]) -> list[Value]:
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
