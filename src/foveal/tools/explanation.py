"""A plan with its graph and its times: what the page and the trace are made from."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from foveal.backends.profiling.roofline import level_name
from foveal.backends.protocol import Peaks
from foveal.core.progress import progress
from foveal.core.types import TensorSpec
from foveal.graph.graph import Node, Value
from foveal.runtime.api.jit import Jitted
from foveal.runtime.api.model import Model
from foveal.runtime.compile.program import Program
from foveal.runtime.reports.plan import Plan, PlannedKernel
from foveal.runtime.reports.profile import KernelProfile, Profile


@dataclass(frozen=True)
class Vertex:
    """An input, an output, or a group of operators that were fused."""

    kind: Literal["input", "group", "output"]
    name: str
    """The tensor's name. It is empty for a group, and for what crosses a graph break."""
    types: str
    reads: Sequence[int] = ()
    """The positions of the earlier vertices that it reads."""
    nodes: Sequence[Node] = ()
    kernels: Sequence[int] = ()
    """The positions of its kernels in the plan."""


@dataclass(frozen=True)
class Explanation:
    """A plan, with the graph of its groups and, if it was timed, its profile."""

    title: str
    plan: Plan
    profile: Profile | None
    graph: Sequence[Vertex]

    @property
    def times(self) -> list[KernelProfile | None]:
        """Each planned kernel's profile, or `None` where a back end times only segments."""
        timed = iter(_by_place(self.profile.kernels if self.profile else ()))
        times: list[KernelProfile | None] = []
        for planned in _by_place(self.plan.kernels):
            found = next(timed, [])
            times += found if len(found) == len(planned) else [None] * len(planned)
        return times

    def as_record(self) -> dict[str, Any]:
        """All but the sources, as plain values. Kernels count from 1, as in the printed plan."""
        kernels = zip(itertools.count(1), self.plan.kernels, self.times)
        measured = self.profile.kernels if self.profile else ()
        return {
            "model": self.title,
            "seconds": self.profile.seconds if self.profile else None,
            "kernels": list(itertools.starmap(_kernel_record, kernels)),
            "refusals": [
                {**dataclasses.asdict(refusal), "count": count}
                for refusal, count in Counter(self.plan.refusals).items()
            ],
            "graph": list(map(_vertex_record, self.graph)),
            "peaks": {k.device: _peaks_record(k.peaks) for k in measured if k.peaks},
        }


def explain(
    subject: Model | Jitted, *examples: Any, title: str = "Plan", timed: bool = True
) -> Explanation:
    """The explanation of a model or a jitted function, for inputs as `subject.explain` takes.

    Unless `timed`, it compiles nothing.
    """
    programs = subject.programs(*examples)
    inputs = _names("input", subject.inputs if isinstance(subject, Model) else None)
    outputs = _names("output", subject.outputs if isinstance(subject, Model) else None)
    graph: list[Vertex] = []
    for program in programs:
        taken = inputs if program is programs[0] else itertools.repeat("")
        given = outputs if program is programs[-1] else itertools.repeat("")
        _add_program(graph, program, taken, given)
    profile = subject.profile(*examples) if timed else None
    return Explanation(title, subject.explain(*examples), profile, graph)


def _names(kind: str, specs: Sequence[TensorSpec] | None) -> Iterator[str]:
    """Names for inputs or outputs: a model's own and then its state's, or else numbers."""
    yield from (spec.name for spec in specs or ())
    yield from (f"{kind if specs is None else 'state'} {n}" for n in itertools.count())


def _add_program(
    graph: list[Vertex], program: Program, inputs: Iterable[str], outputs: Iterable[str]
) -> None:
    makers: dict[Value, int] = {}
    kernels = itertools.count(sum(len(vertex.kernels) for vertex in graph))
    for value, name in zip(program.inputs, inputs, strict=False):
        makers[value] = len(graph)
        graph.append(Vertex("input", name, _types([value])))
    with progress("Planning", len(program.steps)) as advance:
        for step in program.steps:
            group, own = step.group, [next(kernels) for _ in step.schedule.outlines]
            reads, made = _reads(group.inputs.values(), makers), group.outputs.values()
            graph.append(Vertex("group", "", _types(made), reads, group.nodes, own))
            makers.update(dict.fromkeys(made, len(graph) - 1))
            advance()
    for (value, stored), name in zip(program.outputs, outputs, strict=False):
        graph.append(Vertex("output", name, _types([value]), _reads([stored], makers)))


def _reads(values: Iterable[Value], makers: Mapping[Value, int]) -> list[int]:
    return sorted({makers[value] for value in values if value in makers})


def _types(values: Iterable[Value]) -> str:
    return ", ".join(str(value.type) for value in values)


def _by_place(kernels: Iterable[Any]) -> list[list[Any]]:
    """The kernels in runs, each on one back end and device."""
    return [list(run) for _, run in itertools.groupby(kernels, lambda k: (k.backend, k.device))]


def _kernel_record(
    number: int, kernel: PlannedKernel, timed: KernelProfile | None
) -> dict[str, Any]:
    measures = ("seconds", "flops", "bytes", "arithmetic_share", "memory_share", "uses_winograd")
    return {
        "number": number,
        **{name: getattr(kernel, name) for name in ("backend", "device", "operators", "results")},
        "layers": kernel.layers,
        "cut": kernel.cut,
        **{name: getattr(timed, name) if timed else None for name in measures},
        "roofs": list(map(dataclasses.asdict, timed.roofs if timed else ())),
    }


def _peaks_record(peaks: Peaks) -> dict[str, Any]:
    return {
        **{name: getattr(peaks, name) for name in ("float32", "float16", "int8", "bandwidth")},
        "arithmetic": dict(peaks.arithmetic),
        "memory": {level_name(level): level.bandwidth for level in peaks.memory},
    }


def _vertex_record(vertex: Vertex) -> dict[str, Any]:
    return {
        "kind": vertex.kind,
        "name": vertex.name,
        "types": vertex.types,
        "reads": vertex.reads,
        "operators": list(map(_operator_record, vertex.nodes)),
        "kernels": [position + 1 for position in vertex.kernels],
    }


def _operator_record(node: Node) -> dict[str, Any]:
    inputs, results = ([str(v.type) for v in values] for values in (node.inputs, node.outputs))
    return {"name": node.operator.name, "layers": node.layers, "inputs": inputs, "results": results}
