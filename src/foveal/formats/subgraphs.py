"""Calls of a branch, a loop's body or a function: traced in line if possible, else run apart."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.limits import ITERATIONS, NODES, require_room, require_within
from foveal.formats import idioms
from foveal.graph.block import Block, Key, Run, RunsApart
from foveal.graph.build import as_value
from foveal.graph.decisions import Undecided
from foveal.graph.graph import Value, nodes_between
from foveal.graph.tracing import Traced
from foveal.ops.arguments import require

MOST_UNROLLED_CALLS = 32
MOST_UNROLLED_NODES = 2048

Tensor: TypeAlias = Traced | Array


class Body(ABC):
    """A subgraph, as its caller sees it. One procedure serves both to trace and to run."""

    @abstractmethod
    def __call__(self, *arguments: Tensor) -> Sequence[Tensor]: ...

    @abstractmethod
    def expect(self, calls: int) -> None:
        """Says that this many calls will follow."""

    @abstractmethod
    def _read(self, tensor: Tensor) -> Array: ...

    @abstractmethod
    def _stack(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...

    def number(self, name: str, tensor: Tensor) -> Any:
        require(tensor.size == 1, f"{name} must be one number, not of shape {tensor.shape}")
        return self._read(tensor).item()

    def check_room(self, rows: Sequence[Sequence[Tensor]]) -> None:
        """Refuses as soon as the results of these calls are too large to stack."""
        for part in rows[-1]:
            require_room([len(rows), *part.shape], part.dtype.itemsize)

    def stack(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        alike = len({(part.shape, part.dtype) for part in parts}) == 1
        require(alike, "what is collected from each iteration must keep its shape and type")
        return self._stack(parts, *idioms.counted_from_front([axis], parts[0].ndim + 1))


Procedure: TypeAlias = Callable[[Body, Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class Subgraph:
    """A block, with the tensors that it reads from around it. Those are its last inputs."""

    block: Block
    captured: Mapping[Key, Value]

    def call(self, *arguments: Value) -> list[Value]:
        return self.driven_by(lambda body, given: body(*given), arguments)

    def driven_by(self, procedure: Procedure, inputs: Sequence[Value]) -> list[Value]:
        """The results of `procedure`, which may call this subgraph any number of times."""
        try:
            return [as_value(each) for each in procedure(_InLine(self), list(map(Traced, inputs)))]
        except Undecided as need:
            reason = str(need)
        fixed = {key: value for key, value in self.captured.items() if value.is_constant}
        varying = [value for value in self.captured.values() if not value.is_constant]

        def drive(run: Run, arrays: Sequence[Array]) -> list[Array]:
            results = procedure(_Apart(run, arrays[len(inputs) :]), arrays[: len(inputs)])
            return [np.asarray(each) for each in results]

        raise RunsApart(reason, [*inputs, *varying], self.block.given(fixed), drive)

    def trace(self, arguments: Sequence[Value]) -> list[Value]:
        return self.block.trace([*arguments, *self.captured.values()])

    def require_form(self, inputs: int, outputs: int) -> None:
        form = (len(self.block.inputs) - len(self.captured), len(self.block.outputs))
        require(
            form == (inputs, outputs),
            f"its subgraph must have {inputs} inputs and {outputs} outputs, "
            f"not {form[0]} and {form[1]}",
        )


class _InLine(Body):
    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph, self._calls, self._nodes = subgraph, 0, 0

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor]:
        self.expect(1)
        NODES.spend()
        inputs = list(map(as_value, arguments))
        results = self._subgraph.trace(inputs)
        self._calls += 1
        self._nodes += len(nodes_between(results, {*inputs, *self._subgraph.captured.values()}))
        return list(map(Traced, results))

    def expect(self, calls: int) -> None:
        if self._calls + calls > MOST_UNROLLED_CALLS:
            raise Undecided(f"it repeats more than {MOST_UNROLLED_CALLS} times")
        if self._nodes > MOST_UNROLLED_NODES:
            raise Undecided(f"unrolled, it has more than {MOST_UNROLLED_NODES} operators")

    def _read(self, tensor: Tensor) -> Array:
        if not (value := as_value(tensor)).is_constant:
            raise Undecided("how often it repeats depends on the values of the model's inputs")
        return value.data

    def _stack(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        rows = [idioms.unsqueeze(as_value(part), [axis]) for part in parts]
        return Traced(idioms.concatenate(rows, axis))


class _Apart(Body):
    def __init__(self, run: Run, captured: Sequence[Array]) -> None:
        self._run, self._captured = run, captured

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor]:
        ITERATIONS.spend()
        return self._run([*map(np.asarray, arguments), *self._captured])

    def expect(self, calls: int) -> None:
        require_within("loop_iterations", calls, "the number of iterations")

    def _read(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def _stack(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return np.stack([np.asarray(part) for part in parts], axis)
