"""Calls of a branch, a loop's body or a function: inlined, made one kernel, or outlined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from foveal.core.dtypes import Array
from foveal.core.limits import NODES
from foveal.formats import idioms, random_streams
from foveal.formats.loops import in_one_kernel
from foveal.graph.build import as_value
from foveal.graph.graph import Value, nodes_between
from foveal.graph.trace.decisions import Undecided
from foveal.graph.trace.network import STREAM
from foveal.graph.trace.region import Completion, Key, Layer, OutlinedRun, Region, within_a_loop
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import is_symbolic, simplified
from foveal.ops.arguments import require
from foveal.ops.procedures import AnyTensor, Callee, Numbered, Once, Procedure

MOST_UNROLLED_CALLS = 32
MOST_UNROLLED_NODES = 2048


@dataclass(frozen=True)
class Subgraph:
    """A region, with the tensors that it reads from around it. Those are its last inputs."""

    region: Region
    captured: Mapping[Key, Value]

    def call(self, *arguments: Value) -> list[Value]:
        """The results of one call."""
        return self.driven_by(Once(), arguments)

    def driven_by(
        self, procedure: Procedure, inputs: Sequence[Value], completed: Completion = list
    ) -> list[Value]:
        """The results of `procedure`, which may call this subgraph any number of times.

        The calls are unrolled if they are few and known, and else become one kernel if the body is
        small. Failing both, this raises `OutlinedRun`, and the host runs the procedure.
        """
        if STREAM in self.captured:
            numbered = Numbered(procedure.as_plain())
            return self._branching_each_call().driven_by(numbered, inputs, completed)
        is_repeated = within_a_loop.get() or procedure.repeats
        body = replace(self, region=replace(self.region, is_repeated=is_repeated))
        try:
            results = procedure(_Unroller(body), list(map(Traced, inputs)))
            return completed(list(map(as_value, results)))
        except Undecided as need:
            reason = str(need)
        looped = in_one_kernel(procedure, body.region, inputs, [*self.captured.values()])
        if looped is not None:
            return completed(looped)
        fixed = {key: value for key, value in self.captured.items() if value.is_constant}
        varying = [value for value in self.captured.values() if not value.is_constant]
        raise OutlinedRun(reason, body.region.given(fixed), procedure, inputs, varying, completed)

    def _branching_each_call(self) -> Subgraph:
        """This subgraph, with a first input that numbers its call, and so its random numbers."""
        number, shared = object(), object()
        inputs = [number, *(shared if key is STREAM else key for key in self.region.inputs)]
        layers = [
            Layer("a call", (shared, number), (STREAM,), random_streams.branch),
            *self.region.layers,
        ]
        captured = {shared if key is STREAM else key: v for key, v in self.captured.items()}
        return Subgraph(replace(self.region, inputs=inputs, layers=layers), captured)

    def trace(self, arguments: Sequence[Value]) -> list[Value]:
        """The results of one call, inlined. Raises `Undecided` if it holds a graph break."""
        return self.region.trace([*arguments, *self.captured.values()])

    def require_form(self, inputs: int, outputs: int) -> None:
        """Raises unless it has so many outputs, and so many inputs besides those it captures."""
        form = (len(self.region.inputs) - len(self.captured), len(self.region.outputs))
        require(
            form == (inputs, outputs),
            f"its subgraph must have {inputs} inputs and {outputs} outputs, "
            f"not {form[0]} and {form[1]}",
        )


class _Unroller(Callee):
    """Runs a procedure at trace time, inlining each call. Raises `Undecided` where it cannot."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph, self._calls, self._nodes = subgraph, 0, 0

    def __call__(self, *arguments: AnyTensor) -> Sequence[AnyTensor]:
        self.expect(1)
        NODES.spend()
        inputs = list(map(as_value, arguments))
        results = self._subgraph.trace(inputs)
        self._calls += 1
        self._nodes += len(nodes_between(results, {*inputs, *self._subgraph.captured.values()}))
        return list(map(Traced, results))

    def expect(self, calls: int) -> None:
        if is_symbolic([simplified(calls)]):
            raise Undecided("how often it repeats depends on the shapes of the model's inputs")
        if self._calls + calls > MOST_UNROLLED_CALLS:
            raise Undecided(f"it repeats more than {MOST_UNROLLED_CALLS} times")
        if self._nodes > MOST_UNROLLED_NODES:
            raise Undecided(f"unrolled, it has more than {MOST_UNROLLED_NODES} operators")

    def _read(self, tensor: AnyTensor) -> Array:
        if not (value := as_value(tensor)).is_constant:
            raise Undecided("how often it repeats depends on the values of the model's inputs")
        return value.data

    def _stack(self, parts: Sequence[AnyTensor], axis: int) -> AnyTensor:
        return Traced(idioms.stack([as_value(part) for part in parts], axis))
