"""Graph breaks in a jitted function, at models that keep state or have breaks of their own.

The graph is cut at such a model. What has been recorded so far is compiled and run, the model runs
as it does outside `jit`, and its results are further inputs of the rest. Later calls repeat that
without the function's Python, for as long as those results have the shapes that the Python saw.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from foveal.core.dtypes import Array
from foveal.graph.graph import Value
from foveal.graph.trace.deferred import Overflow
from foveal.runtime.capture.function_graph import FunctionGraph
from foveal.runtime.capture.guarded_program import GuardedProgram, LiveInput, TracedFunction
from foveal.runtime.dispatch.dispatcher import Specialised
from foveal.runtime.execute.executor import InputSignature, signature_of
from foveal.runtime.guards import Check
from foveal.runtime.reports.plan import Plan, PlannedKernel

Planning: TypeAlias = Callable[[FunctionGraph], tuple[Specialised[TracedFunction], list[Value]]]
"""Gives the program of a recording, and the constants that it takes after its inputs."""


class ModelRun(NamedTuple):
    """The means to run a model at a graph break."""

    identity: Hashable
    """An object that stands for the model."""
    run: Callable[[Sequence[Array]], Sequence[Array]]
    try_out: Callable[[Sequence[Array]], Sequence[Array]]
    """As `run`, but it leaves the model's state alone."""


class JitCall:
    """One call of a jitted function. Each of its models runs once, however often it is recorded."""

    def __init__(self, arrays: list[Array], *, is_trial: bool = False) -> None:
        """Takes the call's arrays. A trial, as for `explain`, changes no model's state."""
        self.arrays, self.is_trial = arrays, is_trial
        self.finished: dict[tuple[int, Hashable], Sequence[Array]] = {}
        """The results at each break, by its number and its model."""
        self.breaks: list[CompiledBreak] = []
        """The graph breaks of its latest recording."""

    def explained(self, last: Plan) -> Plan:
        """The plan of the whole call, given that of the partition after its last break."""
        plans = [each.program.traced().program.plan for each in self.breaks]
        model_run = PlannedKernel("host", "graph break", ("model",), "the model's outputs", "")
        kernels = [kernel for plan in plans for kernel in (*plan.kernels, model_run)]
        refusals = [refusal for plan in (*plans, last) for refusal in plan.refusals]
        return Plan([*kernels, *last.kernels], refusals)


current_call: ContextVar[JitCall] = ContextVar("foveal call")


class Unfinished(Overflow):
    """Raised when a call that has already run some models must be recorded again.

    The new recording gets `factor` times the room.
    """

    def __init__(self, call: JitCall, factor: int = 1) -> None:
        self.call, self.factor = call, factor


class CompiledBreak(NamedTuple):
    """A graph break as later calls repeat it: a model, and the program before it.

    The program takes the first `shared` of the last program's inputs, the arrays of earlier breaks,
    and `lifted` constants. It gives the model's `inputs`, and then arrays that later partitions may
    read.
    """

    program: Specialised[TracedFunction]
    shared: int
    lifted: int
    inputs: int
    model: ModelRun
    signature: InputSignature
    """The shapes and types of the model's results when it was recorded."""


class GraphBreaks:
    """The graph breaks of one recording, each of which it runs as the recording reaches it."""

    def __init__(self, plan: Planning) -> None:
        self._plan, self._call = plan, current_call.get()
        self.made = self._call.breaks = list[CompiledBreak]()
        self.partitions: list[FunctionGraph] = []
        self.lifted: list[list[Value]] = []
        """The constants that are inputs of each partition."""
        self.arrived: dict[Value, Array] = {}
        """The inputs that the breaks have added for later partitions, with this call's arrays."""

    def cross(
        self, before: FunctionGraph, tables: Sequence[Array], inputs: int, model: ModelRun
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        """Runs `before`, and then the model on the first `inputs` of its results.

        Returns the rest of those results, and the model's.
        """
        call, key = self._call, (len(self.made), model.identity)
        (program, lifted), shared = self._plan(before), [*call.arrays, *tables]
        given = [*shared, *self.arrived.values(), *(value.data for value in lifted)]
        computed = program.compile().run(given)
        if key not in call.finished:
            call.finished[key] = (model.try_out if call.is_trial else model.run)(computed[:inputs])
        results = call.finished[key]
        self.made.append(
            CompiledBreak(program, len(shared), len(lifted), inputs, model, signature_of(results))
        )
        self.partitions.append(before)
        self.lifted.append(lifted)
        return computed[inputs:], results

    def forget_later_runs(self, identity: Hashable) -> None:
        """Drops a model's results at the breaks to come, as the function has changed its state."""
        finished = self._call.finished
        for key in [k for k in finished if k[0] >= len(self.made) and k[1] is identity]:
            del finished[key]


class ProgramWithBreaks(GuardedProgram):
    """A guarded program with graph breaks: a program and a model for each, and then `last`.

    Its further inputs are `tables`, then each break's constants, and then those of `last`.
    """

    def __init__(
        self,
        breaks: Sequence[CompiledBreak],
        last: GuardedProgram,
        check: Check | None,
        tables: Sequence[Array],
        lifted: Sequence[LiveInput | Array],
    ) -> None:
        super().__init__(last.program, None, last.room, check, [*tables, *lifted])
        self._breaks, self._last = breaks, last
        self._table_count, self._lifted_count = len(tables), len(lifted)

    def run(self, arrays: Sequence[Array], out: Any) -> Any:
        shared = arrays[: len(arrays) - self._lifted_count]
        lifted, arrived = iter(arrays[len(shared) :]), list[Array]()
        call = JitCall(list(shared[: len(shared) - self._table_count]))
        for number, each in enumerate(self._breaks):
            given = [*shared[: each.shared], *arrived, *itertools.islice(lifted, each.lifted)]
            computed = each.program.compile().run(given)
            results = each.model.run(computed[: each.inputs])
            call.finished[number, each.model.identity] = results
            if signature_of(results) != each.signature:
                raise Unfinished(call)
            arrived += [*computed[each.inputs :], *results]
        try:
            return self._last.run([*shared, *arrived, *lifted], out)
        except Overflow as overflow:
            raise Unfinished(call, overflow.factor) from None
