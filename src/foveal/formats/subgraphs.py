"""Calls of a branch, a loop's body or a function: inlined, made one kernel, or outlined."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from foveal.core.dtypes import Array
from foveal.core.limits import NODES, require_within
from foveal.formats import idioms, random_streams
from foveal.formats.loops import in_one_kernel
from foveal.graph.build import as_value
from foveal.graph.graph import Value, nodes_between
from foveal.graph.trace.decisions import Undecided
from foveal.graph.trace.network import STREAM
from foveal.graph.trace.region import Completion, Key, Layer, OutlinedRun, Region, within_a_loop
from foveal.graph.trace.sequences import flattened, is_sequence, items_of, sequence_of
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import is_symbolic, simplified
from foveal.ops.arguments import require
from foveal.ops.procedures import AnyTensor, Callee, Numbered, Once, Procedure

MOST_UNROLLED_CALLS = 32
MOST_UNROLLED_NODES = 2048

_DEPENDS_ON_VALUES = "how often it repeats depends on the values of the model's inputs"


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
        require(not any(map(is_sequence, inputs)), "it cannot carry a sequence")
        body, procedure = self._capturing_items()._prepared_for(procedure)
        tensors_only = body._giving_tensors_from(0)
        try:
            unroller = _ModestUnroller(tensors_only if procedure.repeats else body)
            return completed(unroller.results_of(procedure, inputs))
        except Undecided as need:
            reason = str(need)
        region, captured = tensors_only.region, body.captured
        looped = in_one_kernel(procedure, region, inputs, [*captured.values()])
        if looped is not None:
            return completed(looped)
        fixed = {key: value for key, value in captured.items() if value.is_constant}
        varying = [value for value in captured.values() if not value.is_constant]
        raise OutlinedRun(reason, region.given(fixed), procedure, inputs, varying, completed)

    def unrolled(self, procedure: Procedure, inputs: Sequence[Value], carried: int) -> list[Value]:
        """The results of `procedure`, with every call inlined. Raises `Undecided` if one cannot be.

        The first `carried` results of a call may be sequences, of any lengths.
        """
        body, procedure = self._prepared_for(procedure)
        return _Unroller(body._giving_tensors_from(carried)).results_of(procedure, inputs)

    def _prepared_for(self, procedure: Procedure) -> tuple[Subgraph, Procedure]:
        """This subgraph and the procedure, with its calls numbered if they draw random numbers."""
        body = self
        if STREAM in body.captured:
            body, procedure = body._branching_each_call(), Numbered(procedure.as_plain())
        is_repeated = within_a_loop.get() or procedure.repeats
        return replace(body, region=replace(body.region, is_repeated=is_repeated)), procedure

    def _capturing_items(self) -> Subgraph:
        """This subgraph, with the items of each sequence that it captures in place of that."""
        lengths = {k: len(items_of(v)) for k, v in self.captured.items() if is_sequence(v)}
        if not lengths:
            return self
        keys = _spread(self.captured, lengths)
        captured = dict(zip(keys, flattened(self.captured.values()), strict=True))
        return Subgraph(taking_items(self.region, lengths), captured)

    def _giving_tensors_from(self, first: int) -> Subgraph:
        """This subgraph, which refuses a sequence among its results from place `first` on."""
        label = "the exit of a subgraph that repeats or holds a graph break"
        check = Layer(label, tuple(self.region.outputs[first:]), (), lambda *results: [])
        return replace(self, region=replace(self.region, layers=[*self.region.layers, check]))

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


class _Item(NamedTuple):
    """The key of one item of a sequence."""

    sequence: Key
    place: int


def _spread(keys: Iterable[Key], lengths: Mapping[Key, int]) -> list[Key]:
    """The keys, with those of its items in place of each that has a length."""
    return [
        each
        for key in keys
        for each in ([_Item(key, n) for n in range(lengths[key])] if key in lengths else [key])
    ]


def taking_items(region: Region, lengths: Mapping[Key, int]) -> Region:
    """The region, with an input for each item of the input sequences that have these lengths."""
    entries = [
        Layer("a sequence", tuple(_spread([key], lengths)), (key,), lambda *xs: sequence_of(xs))
        for key in lengths
    ]
    inputs = _spread(region.inputs, lengths)
    return replace(region, inputs=inputs, layers=[*entries, *region.layers])


class _Unroller(Callee):
    """Runs a procedure at trace time, inlining each call. Raises `Undecided` where it cannot.

    It fixes any symbolic extent that decides the number of calls.
    """

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph

    def results_of(self, procedure: Procedure, inputs: Sequence[Value]) -> list[Value]:
        return list(map(as_value, procedure(self, list(map(Traced, inputs)))))

    def __call__(self, *arguments: AnyTensor) -> Sequence[AnyTensor]:
        NODES.spend()
        return list(map(Traced, self._inlined(list(map(as_value, arguments)))))

    def _inlined(self, inputs: Sequence[Value]) -> list[Value]:
        return self._subgraph.trace(inputs)

    def expect(self, calls: int) -> None:
        require_within("loop_iterations", calls, "the number of iterations")

    def _read(self, tensor: AnyTensor) -> Array:
        if not (value := as_value(tensor)).is_static:
            raise Undecided(_DEPENDS_ON_VALUES)
        return idioms.contents("a loop's count or condition", value)

    def _stack(self, parts: Sequence[AnyTensor], axis: int) -> AnyTensor:
        return Traced(idioms.stack([as_value(part) for part in parts], axis))


class _ModestUnroller(_Unroller):
    """An unroller that gives up on many calls, and on a number of them that is not constant."""

    _calls = _nodes = 0

    def _inlined(self, inputs: Sequence[Value]) -> list[Value]:
        self.expect(1)
        results = super()._inlined(inputs)
        self._calls += 1
        self._nodes += len(nodes_between(results, {*inputs, *self._subgraph.captured.values()}))
        return results

    def expect(self, calls: int) -> None:
        if is_symbolic([simplified(calls)]):
            raise Undecided("how often it repeats depends on the shapes of the model's inputs")
        if self._calls + calls > MOST_UNROLLED_CALLS:
            raise Undecided(f"it repeats more than {MOST_UNROLLED_CALLS} times")
        if self._nodes > MOST_UNROLLED_NODES:
            raise Undecided(f"unrolled, it has more than {MOST_UNROLLED_NODES} operators")

    def _read(self, tensor: AnyTensor) -> Array:
        if not (value := as_value(tensor)).is_constant:
            raise Undecided(_DEPENDS_ON_VALUES)
        return value.data
