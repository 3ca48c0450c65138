"""Traces a region in partitions, each of which ends at a graph break or at the region's end."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from foveal.core.dtypes import as_dtype
from foveal.core.types import TensorType
from foveal.graph.graph import Graph, Value, nodes_between, substituted
from foveal.graph.trace.region import GraphBreak, OutlinedRun, Region
from foveal.ir.shapes import ShapeSpace
from foveal.runtime.compile.auto import program_for
from foveal.runtime.compile.program import Program, TraceRequest
from foveal.runtime.execute.break_sites import BreakSite, Decision, PartitionSummary
from foveal.runtime.execute.executor import InputSignature, dimensions_of
from foveal.runtime.options import Options


class TracedPartition:
    """The graph of one partition, and the means to go on tracing after its graph break.

    `reached` is the region's results, or the break. `arrivals` come from outside: the region's
    inputs, or the results of an outlined subgraph. `earlier` are the values whose arrays the
    partitions before this one left.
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
        self._graph_break = reached if isinstance(reached, GraphBreak) else None
        results = _worth_keeping(reached, known) if isinstance(reached, GraphBreak) else reached
        self.result_types = [value.type for value in results]
        # The last partition drops the graph as traced, which frees the weights' earlier forms.
        self._known = [*known, *(results if self._graph_break else [])]
        reads = _read_by(results, known) if earlier else list(arrivals)
        inputs = {old: Value(old.type) if old.producer else old for old in reads}
        graph = Graph(tuple(inputs.values()), tuple(substituted(results, inputs)))
        self._work: Graph | Program = graph
        slots = {value: slot for slot, value in enumerate(self._known)}
        site = _break_site_of(self._graph_break, slots) if self._graph_break else None
        self.summary = PartitionSummary([slots[value] for value in reads], site)
        self._resumed = space.checkpoint()

    @property
    def program(self) -> Program:
        """Its graph, planned at the first use."""
        if isinstance(graph := self._work, Graph):
            with self._resumed(), self._options.limits.in_force():
                self._work = program_for(graph, self._options, self._space, self._request)
        assert isinstance(self._work, Program)
        return self._work

    @property
    def subgraph(self) -> Region:
        """The outlined subgraph of the layer at which it breaks."""
        assert self._graph_break
        assert isinstance(self._graph_break.need, OutlinedRun)
        return self._graph_break.need.region

    def continued(
        self, outcome: Decision | InputSignature, request: TraceRequest
    ) -> TracedPartition:
        """The next partition, given the deciding value or the subgraph's result types.

        It resumes from the guards that tracing alone had found, not those of planning, so that it
        goes on alike every time.
        """
        assert self._graph_break
        space, arrivals = self._space, []
        with self._resumed(), self._options.limits.in_force():
            symbols = request.symbols[len(space.dimensions) :]
            if not isinstance(outcome, Decision):
                arrivals = _values_of(outcome, space.add(dimensions_of(outcome), symbols))
                reached = self._graph_break.with_results(arrivals)
            else:
                (asked,), sizes = self._graph_break.need.values, space.add(outcome.numbers, symbols)
                contents = np.frombuffer(outcome.contents, asked.dtype.numpy)
                reached = self._graph_break.with_contents(sizes if outcome.are_sizes else contents)
            return TracedPartition(reached, arrivals, self._known, space, self._options, request)


def first_partition(
    region: Region, signature: InputSignature, options: Options, request: TraceRequest
) -> TracedPartition:
    """Traces a region up to its first graph break.

    Where guards fix or equate symbols it traces again, so that more can be folded and shared.
    """
    symbols = request.symbols
    with options.limits.in_force():
        while True:
            space = ShapeSpace()
            inputs = _values_of(signature, space.add(dimensions_of(signature), symbols))
            reached = region.start(inputs)
            if space.needed_symbols == space.symbols:
                return TracedPartition(reached, inputs, (), space, options, request)
            symbols = space.needed_symbols


def _values_of(signature: InputSignature, sizes: Sequence[int]) -> list[Value]:
    extents = iter(sizes)
    return [
        Value(TensorType(tuple([next(extents) for _ in shape]), as_dtype(dtype)))
        for shape, dtype in signature
    ]


def _break_site_of(graph_break: GraphBreak, slots: Mapping[Value, int]) -> BreakSite:
    need = graph_break.need
    needed = [np.asarray(v.data) if v.is_constant else slots[v] for v in need.values]
    site = BreakSite(
        graph_break.layer.label, str(need), graph_break.position, len(graph_break.answers), needed
    )
    if not isinstance(need, OutlinedRun):
        return site
    return site._replace(procedure=need.procedure.as_plain(), argument_count=need.argument_count)


def _worth_keeping(graph_break: GraphBreak, known: Mapping[Value, Hashable]) -> list[Value]:
    """The results of a partition that ends at this graph break.

    They are the values that the break needs, and those on the way to them that may be read later.
    All else waits for a later partition, where it can still fuse with its readers.
    """
    needed, live = graph_break.need.values, graph_break.live
    computed = [v for node in nodes_between(needed, known) for v in node.outputs if v not in known]
    waiting = nodes_between(live, {*known, *computed})
    # The unfinished layer may go on to read any of its own intermediates.
    unfinished = nodes_between(needed, {*known, *live})
    wanted = {*needed, *live}
    wanted.update(value for node in waiting for value in node.inputs)
    wanted.update(value for node in unfinished for value in node.outputs)
    return [value for value in computed if value in wanted]


def _read_by(results: Sequence[Value], known: Mapping[Value, Hashable]) -> list[Value]:
    """The known values that the results are computed from."""
    read = {*results, *(value for node in nodes_between(results, known) for value in node.inputs)}
    return [value for value in known if value in read]
