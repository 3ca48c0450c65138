"""The meaning of the control-flow operators: calls, while loops, counted loops and scans.

A *procedure* is the Python that drives a subgraph. The same one serves to unroll the subgraph into
a trace and to run it from the host, so it lies below both `graph` and `runtime`. Its fields are
plain values, so the cache can hold a loop without the model that it came from.
"""

from __future__ import annotations

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.limits import ITERATIONS, require_room, require_within
from foveal.ops.arguments import counted_from_front, require

AnyTensor: TypeAlias = Any
"""An array, or a traced tensor."""

ENDLESS = np.int64(2**63 - 1)
"""The count of a loop that has none."""


class Callee(ABC):
    """A subgraph as a procedure sees it: called on traced tensors, or else on arrays."""

    @abstractmethod
    def __call__(self, *arguments: AnyTensor) -> Sequence[AnyTensor]: ...

    @abstractmethod
    def expect(self, calls: int) -> None:
        """Says that this many calls will follow."""

    @abstractmethod
    def _read(self, tensor: AnyTensor) -> Array:
        """The contents of a tensor, which the procedure needs in order to go on."""

    @abstractmethod
    def _stack(self, parts: Sequence[AnyTensor], axis: int) -> AnyTensor: ...

    def number(self, name: str, tensor: AnyTensor) -> Any:
        """The Python value of a tensor of one element, such as a loop's condition."""
        require(tensor.size == 1, f"{name} must be one number, not of shape {tensor.shape}")
        return self._read(tensor).item()

    def check_room(self, rows: Sequence[Sequence[AnyTensor]]) -> None:
        """Refuses as soon as the results of these calls are too large to stack."""
        for part in rows[-1]:
            require_room([len(rows), *part.shape], part.dtype.itemsize)

    def stack(self, parts: Sequence[AnyTensor], axis: int = 0) -> AnyTensor:
        """One result of each iteration, stacked along a new `axis`."""
        alike = all((part.shape, part.dtype) == (parts[0].shape, parts[0].dtype) for part in parts)
        require(alike, "what is collected from each iteration must keep its shape and type")
        return self._stack(parts, ScanAxis(axis).place(parts[0].ndim + 1))


class OutlinedCallee(Callee):
    """An outlined subgraph, which runs on arrays. `captured` follow each call's arguments."""

    def __init__(
        self, run: Callable[[Sequence[Array]], list[Array]], captured: Sequence[Array]
    ) -> None:
        self._run, self._captured = run, captured

    def __call__(self, *arguments: AnyTensor) -> Sequence[AnyTensor]:
        ITERATIONS.spend()
        return self._run([*map(np.asarray, arguments), *self._captured])

    def expect(self, calls: int) -> None:
        require_within("loop_iterations", calls, "the number of iterations")

    def _read(self, tensor: AnyTensor) -> Array:
        return np.asarray(tensor)

    def _stack(self, parts: Sequence[AnyTensor], axis: int) -> AnyTensor:
        return np.stack([np.asarray(part) for part in parts], axis)


@dataclass(frozen=True)
class Procedure(ABC):
    """A pattern of calls to a subgraph, from a control-flow operator's inputs to its results."""

    _kinds: ClassVar[dict[str, Callable[..., Procedure]]] = {}

    def __init_subclass__(cls) -> None:
        cls._kinds[cls.__name__] = cls

    @abstractmethod
    def __call__(self, body: Callee, inputs: Sequence[AnyTensor]) -> Sequence[AnyTensor]: ...

    @property
    def repeats(self) -> bool:
        """Whether it may call its subgraph more than once."""
        return True

    def as_plain(self) -> tuple[Any, ...]:
        """The name of its class and then its fields, as the cache stores them."""
        return type(self).__name__, *dataclasses.astuple(self)

    @staticmethod
    def from_plain(name: str, *fields: Any) -> Procedure:
        """The procedure that `as_plain` described."""
        return Procedure._kinds[name](*fields)


@dataclass(frozen=True)
class Once(Procedure):
    """A single call of the subgraph, as for a branch or a function."""

    def __call__(self, body: Callee, inputs: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
        return body(*inputs)

    @property
    def repeats(self) -> bool:
        return False


@dataclass(frozen=True)
class Map(Procedure):
    """ONNX's SequenceMap: a call for each `arity` inputs in turn, and all their results in turn."""

    arity: int

    def __call__(self, body: Callee, inputs: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
        starts = range(0, len(inputs), self.arity)
        body.expect(len(starts))
        return [result for at in starts for result in body(*inputs[at : at + self.arity])]


@dataclass(frozen=True)
class Numbered(Procedure):
    """Another procedure, in plain form, that passes each call's number as a first argument."""

    procedure: Sequence[Any]

    def __call__(self, body: Callee, inputs: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
        return self.inner(_Numbering(body), inputs)

    @property
    def inner(self) -> Procedure:
        return Procedure.from_plain(*self.procedure)

    @property
    def repeats(self) -> bool:
        return self.inner.repeats


class _Numbering(Callee):
    """A callee that passes each call's number to `body`, before the other arguments."""

    def __init__(self, body: Callee) -> None:
        self._body, self._numbers = body, itertools.count()

    def __call__(self, *arguments: AnyTensor) -> Sequence[AnyTensor]:
        return self._body(np.array(next(self._numbers), np.int64), *arguments)

    def expect(self, calls: int) -> None:
        self._body.expect(calls)

    def _read(self, tensor: AnyTensor) -> Array:
        return self._body._read(tensor)

    def _stack(self, parts: Sequence[AnyTensor], axis: int) -> AnyTensor:
        return self._body._stack(parts, axis)


@dataclass(frozen=True)
class WhileProcedure(Procedure):
    """TFLite's WHILE. The first input, and the body's first result, say whether to go on."""

    def __call__(self, body: Callee, inputs: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
        proceed, *carried = inputs
        while body.number("cond", proceed):
            proceed, *carried = body(*carried)
        return carried


@dataclass(frozen=True)
class LoopProcedure(Procedure):
    """ONNX's Loop, whose inputs are a trip count, a condition and the carried values.

    It returns the carried values and then, if there was an iteration, the stacked ones. Last come
    the body's `listed` last results, for each iteration in turn, which may differ in shape.
    """

    heeds_condition: bool
    listed: int = 0

    def __call__(self, body: Callee, inputs: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
        most, proceed, *carried = inputs
        trips, count = body.number("M", most), len(carried)
        if not self.heeds_condition:
            body.expect(trips)
        rows: list[Sequence[AnyTensor]] = []
        items: list[AnyTensor] = []
        while len(rows) < trips and (not self.heeds_condition or body.number("cond", proceed)):
            proceed, *results = body(np.array(len(rows), np.int64), proceed, *carried)
            carried, end = results[:count], len(results) - self.listed
            rows.append(results[count:end])
            items += results[end:]
            body.check_room(rows)
            require_within("nodes", len(items), "the number of tensors in its sequences")
        return [*carried, *(body.stack(column) for column in zip(*rows, strict=True)), *items]


class ScanAxis(NamedTuple):
    """The axis and the direction in which a scan reads or writes one tensor."""

    axis: int
    is_backwards: int = False

    def place(self, rank: int) -> int:
        """The axis, counted from the front of a tensor of `rank`."""
        return counted_from_front([self.axis], rank)[0]

    def element(self, x: AnyTensor, number: int) -> AnyTensor:
        """The slice of `x` that iteration `number` reads."""
        index = -1 - number if self.is_backwards else number
        return x[(*[slice(None)] * self.place(x.ndim), index, ...)]

    def stacked(self, body: Callee, parts: Sequence[AnyTensor]) -> AnyTensor:
        """The iterations' results, stacked along the axis in this direction."""
        return body.stack(parts[::-1] if self.is_backwards else parts, self.axis)


def scanned_length(scanned: Sequence[AnyTensor], read: Sequence[ScanAxis]) -> int:
    """The number of iterations of a scan: the length that its scanned inputs share."""
    lengths: list[int] = [
        x.shape[c.place(len(x.shape))] for x, c in zip(scanned, read, strict=True)
    ]
    are_equal = all(length == lengths[0] for length in lengths)
    require(are_equal, f"its inputs must have one length, not {lengths}")
    return lengths[0]


@dataclass(frozen=True)
class Scan(Procedure):
    """ONNX's Scan, which calls the body on each slice of its last inputs and stacks the results.

    `read` and `written` have the fields of a `ScanAxis` for each tensor that is not carried.
    """

    read: Sequence[Sequence[int]]
    written: Sequence[Sequence[int]]

    def __call__(self, body: Callee, inputs: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
        read, written = ([ScanAxis(*each) for each in side] for side in (self.read, self.written))
        count = len(inputs) - len(read)
        carried, scanned, rows = inputs[:count], inputs[count:], []
        length = scanned_length(scanned, read)
        body.expect(length)
        for number in range(length):
            elements = [along.element(x, number) for x, along in zip(scanned, read, strict=True)]
            results = body(*carried, *elements)
            carried = results[:count]
            rows.append(results[count:])
            body.check_room(rows)
        columns = zip(written, zip(*rows, strict=True), strict=True)
        return [*carried, *(along.stacked(body, column) for along, column in columns)]


@dataclass(frozen=True)
class ScanOfBatches(Scan):
    """A `Scan` for each element of the inputs' first axis."""

    def __call__(self, body: Callee, inputs: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
        scan, batches = super().__call__, ScanAxis(0)
        rows = [
            scan(body, [batches.element(x, number) for x in inputs])
            for number in range(inputs[0].shape[0])
        ]
        return [body.stack(column) for column in zip(*rows, strict=True)]
