"""Functionalizes resource variables, so that their contents flow through ordinary tensors.

Each handle is traced to the variable that it names. A read is then given the latest contents, an
assignment makes new ones, and a subgraph takes and returns those of the variables that it uses.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from foveal.core.dtypes import INT32
from foveal.core.errors import ModelError, UnsupportedError
from foveal.formats.tflite.calls import called_by, require_modest
from foveal.formats.tflite.options import TfliteOptions
from foveal.formats.tflite.reader import TfliteOperator, TfliteSubgraph, TfliteTensor

_CONDITION = "cond_subgraph_index"


class Resource(NamedTuple):
    """The tensors with a variable's contents at the start and at the end of a subgraph."""

    first: int
    last: int


def functionalized(graph: TfliteSubgraph) -> tuple[TfliteSubgraph, dict[str, Resource]]:
    """The subgraph, and by name the variables that it uses. Its tensors keep their indices.

    Its CALL_ONCE operators are left without outputs, as `initialisation` has done their work.
    """
    flow = _Flow(graph, {})
    for operator in graph.operators:
        if operator.name != "CALL_ONCE":
            flow.add(operator)
            continue
        for callee in called_by(graph, operator).values():
            if flow.latest.keys() & _Flow(callee, {}).run().latest:
                raise UnsupportedError("a CALL_ONCE that follows a use of its variables")
        flow.operators.append(replace(operator, outputs=()))
    if not flow.handles.keys().isdisjoint(graph.outputs):
        raise UnsupportedError("an output with type resource")
    return flow.subgraph((), ()), flow.resources


def initialisation(graph: TfliteSubgraph) -> tuple[TfliteSubgraph, list[str]]:
    """A subgraph that runs all that the file calls once, and the names of the variables in it.

    Its inputs are their contents before, and its outputs those after.
    """
    calls = {
        operator.options.all.get("init_subgraph_index"): operator
        for each in graph.siblings
        for operator in each.operators
        if operator.name == "CALL_ONCE"
    }
    whole = TfliteSubgraph([], list(calls.values()), (), (), graph.siblings)
    require_modest(whole)
    flow = _Flow(whole, {})
    flow.operators += [flow.calling(each, called_by(whole, each)) for each in whole.operators]
    names = list(flow.latest)
    return flow.subgraph(names, names), names


def may_be_assigned(graph: TfliteSubgraph) -> set[str] | None:
    """The variables that the file assigns after their initialisation, or `None` if any may be."""
    calls = [
        (operator.name == "CALL_ONCE", id(callee))
        for each in graph.siblings
        for operator in each.operators
        for callee in called_by(each, operator).values()
    ]
    run_once = {key for once, key in calls if once} - {key for once, key in calls if not once}
    assigned = set()
    for each in (each for each in graph.siblings if id(each) not in run_once):
        made = (op for op in each.operators if op.name == "VAR_HANDLE")
        handles: dict[object, str] = {op.outputs: _name_in(op) for op in made}
        for operator in (op for op in each.operators if op.name == "ASSIGN_VARIABLE"):
            if (name := handles.get(operator.inputs[:1])) is None:
                return None
            assigned.add(name)
    return assigned


def _name_in(handle: TfliteOperator) -> str:
    """The name of a VAR_HANDLE's variable, which is the same in every subgraph."""
    options = handle.options.all
    return repr([options.get(part) or b"" for part in ("container", "shared_name")])


class _Flow:
    """Rewrites one subgraph's operators in order. `handles` names its inputs that are handles."""

    def __init__(self, graph: TfliteSubgraph, handles: Mapping[int, str]) -> None:
        self._graph, self._tensors, self._siblings = graph, [*graph.tensors], [*graph.siblings]
        self.operators: list[TfliteOperator] = []
        self.handles: dict[int, str] = {}
        self.latest: dict[str, int] = {}
        """The tensor with each variable's present contents."""
        self._first: dict[str, int] = {}
        for index, name in handles.items():
            self._note_handle(index, name)

    @property
    def resources(self) -> dict[str, Resource]:
        return {name: Resource(self._first[name], last) for name, last in self.latest.items()}

    def run(self) -> _Flow:
        """Rewrites all the operators."""
        for operator in self._graph.operators:
            self.add(operator)
        return self

    def subgraph(self, taken: Sequence[str], given: Sequence[str]) -> TfliteSubgraph:
        """The result, with the contents of some variables as its last inputs and outputs."""
        inputs = (*self._graph.inputs, *(self._first[name] for name in taken))
        outputs = (*self._graph.outputs, *(self.latest[name] for name in given))
        return TfliteSubgraph(self._tensors, self.operators, inputs, outputs, self._siblings)

    def add(self, operator: TfliteOperator) -> None:
        match operator.name, operator.inputs, operator.outputs:
            case "VAR_HANDLE", (), (handle,):
                self._note_handle(handle, _name_in(operator))
            case "READ_VARIABLE", (int(handle),), (result,):
                contents = self._contents(self._named_by(handle), self._tensors[result])
                operator = replace(operator, inputs=(handle, contents))
            case "ASSIGN_VARIABLE", (int(handle), int(value)), ():
                contents = self._assigned(self._named_by(handle), self._tensors[value])
                operator = replace(operator, outputs=(contents,))
            case "VAR_HANDLE" | "READ_VARIABLE" | "ASSIGN_VARIABLE", _, _:
                raise ModelError(f"its {operator.name} has the wrong number of tensors")
            case "CALL_ONCE", _, _:
                raise UnsupportedError("a CALL_ONCE in a subgraph that is called")
            case _ if callees := called_by(self._graph, operator):
                operator = self.calling(operator, callees)
            case _ if not self.handles.keys().isdisjoint(operator.inputs):
                raise UnsupportedError(f"{operator.name!r} with type resource")
        self.operators.append(operator)

    def calling(
        self, operator: TfliteOperator, callees: Mapping[str, TfliteSubgraph]
    ) -> TfliteOperator:
        """An operator that also passes its subgraphs the variables which any of them uses."""
        flows = {
            option: _Flow(callee, self._handles_for(callee, operator)).run()
            for option, callee in callees.items()
        }
        if (test := flows.get(_CONDITION)) and test.latest != test._first:
            raise UnsupportedError("an ASSIGN_VARIABLE in the condition of a WHILE")
        self._note_results(operator, [flow for flow in flows.values() if flow is not test])
        used = {
            name: flow._tensors[index]
            for flow in flows.values()
            for name, index in flow.latest.items()
        }
        stated = dict(operator.options.stated)
        for option, flow in flows.items():
            for name, like in used.items():
                flow._contents(name, like)
            stated[option] = len(self._siblings)
            self._siblings.append(flow.subgraph([*used], [] if flow is test else [*used]))
        defaulted = {k: v for k, v in operator.options.defaulted.items() if k not in stated}
        inputs = (*operator.inputs, *(self._contents(*each) for each in used.items()))
        outputs = (*operator.outputs, *(self._assigned(*each) for each in used.items()))
        options = TfliteOptions(stated, defaulted)
        return replace(operator, inputs=inputs, outputs=outputs, options=options)

    def _handles_for(self, callee: TfliteSubgraph, operator: TfliteOperator) -> dict[int, str]:
        """The handles among a callee's inputs, which are the operator's last ones."""
        pairs = zip(reversed(callee.inputs), reversed(operator.inputs), strict=False)
        return {inner: self.handles[outer] for inner, outer in pairs if outer in self.handles}

    def _note_results(self, operator: TfliteOperator, flows: Sequence[_Flow]) -> None:
        """Notes the handles among a call's results. Each must be the same on every path."""
        paths = [[flow.handles.get(index) for index in flow._graph.outputs] for flow in flows]
        if operator.name == "WHILE":
            paths.append([None if i is None else self.handles.get(i) for i in operator.inputs])
        for index, name, *others in zip(operator.outputs, *paths, strict=False):
            if any(other != name for other in others):
                raise UnsupportedError(f"{operator.name!r} that chooses among variables")
            if name is not None:
                self._note_handle(index, name)

    def _note_handle(self, index: int, name: str) -> None:
        self.handles[index] = name
        self._tensors[index] = TfliteTensor(self._tensors[index].name, dtype=INT32)

    def _named_by(self, handle: int) -> str:
        if handle not in self.handles:
            raise UnsupportedError("a variable's handle that comes from no VAR_HANDLE")
        return self.handles[handle]

    def _contents(self, name: str, like: TfliteTensor) -> int:
        """The tensor with a variable's present contents. At its first use, it is `like` another."""
        if name not in self.latest:
            self._first[name] = self.latest[name] = self._new_tensor(like)
        return self.latest[name]

    def _assigned(self, name: str, like: TfliteTensor) -> int:
        """A tensor for a variable's next contents."""
        self.latest[name] = self._new_tensor(self._tensors[self._contents(name, like)])
        return self.latest[name]

    def _new_tensor(self, like: TfliteTensor) -> int:
        """A tensor of plain codes, as a variable holds no scale."""
        self._tensors.append(replace(like, quantization=None, contents=None, is_variable=False))
        return len(self._tensors) - 1
