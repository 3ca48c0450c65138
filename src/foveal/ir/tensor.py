"""Tensors as the IR sees them: memory to be read, or a function of indices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from foveal.core.dtypes import BOOL, INDEX, INT32, Array, DType, as_dtype, dense
from foveal.core.forks import cached_without_lock
from foveal.core.quantization import Quantization
from foveal.core.symbols import SymbolicInteger
from foveal.ir.arithmetic import add_with_error, const, op, select
from foveal.ir.expr import Axis, Const, Expr, Extent, Load, LoopState, Reduce, WhileExpr
from foveal.ir.index import as_extent, as_index, as_size, known, ravel, unravel, volume
from foveal.ir.operations import Bounds

LONGEST_PLAIN_SUM = 64
"""The most floats that are simply added one after another, as their errors stay negligible."""


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A row-major array, which `tensor[y, x]` loads from.

    A plain one is an input or scratch memory, like TVM's placeholder. Subclasses define contents.
    """

    shape: tuple[Extent, ...]
    dtype: DType
    quantization: Quantization | None = None
    pitch: Expr | None = None
    """The elements from one row to the next, where rows may have gaps between them."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Extent:
        return volume(self.shape)

    @property
    def is_sized(self) -> bool:
        """Whether every extent is known at compile time."""
        return not any(isinstance(extent, (Expr, SymbolicInteger)) for extent in self.shape)

    @property
    def is_empty(self) -> bool:
        """Whether it is known at compile time to have no elements."""
        return any(not isinstance(n, SymbolicInteger) and n == 0 for n in self.shape)

    @property
    def known_shape(self) -> tuple[int, ...]:
        """Its extents as numbers. Symbolic dimensions are guarded to keep their values."""
        return tuple(map(known, self.shape))

    @property
    def sizes(self) -> tuple[int, ...]:
        """Its extents as numbers or symbolic dimensions. Unlike `known_shape`, this fixes none."""
        return tuple([known(n) if isinstance(n, Expr) else n for n in self.shape])

    def known_extent(self, axis: int) -> int:
        return known(self.shape[axis])

    @property
    def nbytes(self) -> int:
        return known(self.size) * self.dtype.size

    @property
    def bounds(self) -> Bounds:
        """The least and greatest value that an element can have."""
        return self.dtype.limits

    def __getitem__(self, position: Extent | Sequence[Extent]) -> Expr:
        indices = position if isinstance(position, (tuple, list, Sequence)) else (position,)
        if len(indices) != self.rank:
            raise TypeError(f"{len(indices)} indices for a tensor of rank {self.rank}")
        return load(self, tuple(map(as_index, indices)))

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConstTensor(Tensor):
    """A tensor whose contents are known at compile time. Kernels get a row-major copy of them."""

    data: Array

    @cached_property
    def bounds(self) -> Bounds:
        if not self.dtype.is_integer or not self.data.size:
            return self.dtype.limits
        return int(self.data.min()), int(self.data.max())

    @property
    def order(self) -> tuple[int, ...]:
        """The axes of `data`, from the slowest in memory to the fastest."""
        return tuple(sorted(range(self.rank), key=lambda axis: -self.data.strides[axis]))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WeightPlaceholder(Tensor):
    """A stand-in for weights, so that layers which differ only in those can share a kernel.

    A template sees their range and their axis order, and nothing else of their contents.
    """

    span: Bounds
    order: tuple[int, ...]

    @property
    def bounds(self) -> Bounds:
        return self.span


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stage(Tensor):
    """A tensor whose element at `axes` is `body`, like a pure Halide `Func` or `te.compute`."""

    axes: tuple[Axis, ...]
    body: Expr

    @property
    def bounds(self) -> Bounds:
        return self.body.bounds

    @cached_without_lock
    def position(self) -> tuple[Expr, ...]:
        """Its axes as indices, in which an axis of extent 1 is the constant 0."""
        return tuple(map(as_index, self.axes))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Concatenation(Stage):
    """A concatenation of `parts` along an axis on which their extents are not all known."""

    parts: tuple[Tensor, ...]
    along: int


class PlanarImage(Stage):
    """An image whose first axis is its channels. It is still computed a pixel at a time."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Primitive(Tensor, ABC):
    """A non-local tensor, such as a histogram, whose elements cannot be computed one by one.

    Each kind has a NumPy meaning, and a template in each back end.
    """

    sources: tuple[Tensor, ...]
    takes_any_extents: ClassVar[bool] = False
    """Whether its templates need to know none of its own extents, nor of its sources'."""
    is_folded: ClassVar[bool] = False
    """Whether `compute` fills it at compile time, from constant sources, in place of a template."""

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """The tensors that define it. A walk from these reaches its inner stages and sources."""
        return self.sources

    @property
    def parameters(self) -> tuple[object, ...]:
        """The plain values that its meaning depends on, besides its shape and its operands."""
        return ()

    def with_operands(self, shape: tuple[Extent, ...], operands: Sequence[Tensor]) -> Self:
        """A copy that has this shape, and another tensor in place of each of its `operands`."""
        return replace(self, shape=shape, sources=tuple(operands))

    @property
    def inner_stages(self) -> Sequence[Stage]:
        """The stages that only its template can compute, producers first."""
        return ()

    @abstractmethod
    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        """Its contents from those of its sources, in NumPy. This defines what it means."""


def const_tensor(data: Array, quantization: Quantization | None = None) -> ConstTensor:
    """The constant tensor that holds an array."""
    return ConstTensor(data.shape, as_dtype(data.dtype), quantization, data=dense(data))


def stage(
    shape: Sequence[Extent],
    element: Callable[..., Expr],
    quantization: Quantization | None = None,
) -> Stage:
    """The tensor whose element at each position is `element(*position)`.

    transposed = stage((width, height), lambda x, y: image[y, x])
    """
    axes = tuple(Axis(as_extent(extent)) for extent in shape)
    return stage_over(axes, element(*map(as_index, axes)), quantization)


def stage_over(axes: Sequence[Axis], body: Expr, quantization: Quantization | None = None) -> Stage:
    """The stage whose element is `body`, for axes that exist already."""
    shape = tuple([as_size(axis.extent) for axis in axes])
    return Stage(shape, body.dtype, quantization, axes=tuple(axes), body=body)


def load(tensor: Tensor, indices: tuple[Expr, ...], dtype: DType | None = None) -> Expr:
    """A simplified `Load`. An element of a constant tensor at a known position is a constant."""
    dtype = dtype or tensor.dtype
    if any(index.dtype is not INDEX for index in indices):
        raise TypeError("a tensor is read at indices; cast first")
    if tensor.is_empty:
        return const(0, dtype)
    node = Load(tensor, indices, dtype)
    if isinstance(tensor, ConstTensor) and dtype is tensor.dtype and not node.free:
        place = offset_of(node)
        if isinstance(place, Const):
            return const(tensor.data.flat[int(place.value)], dtype)
    return node


def offset_of(access: Load) -> Expr:
    """How many elements lie before the one that `access` reads."""
    tensor, indices = access.tensor, access.args
    if len(indices) == 1:
        return indices[0]
    if tensor.pitch is None:
        return ravel(indices, tensor.shape)
    return indices[0] * tensor.pitch + ravel(indices[1:], tensor.shape[1:])


def position_of(access: Load) -> tuple[Expr, ...]:
    """The index along each axis of the element that `access` reads."""
    shape = access.tensor.shape
    return access.args if len(access.args) == len(shape) else unravel(access.args[0], shape)


def neutral(kind: str, dtype: DType) -> Const:
    """The identity element of the operation `kind`, such as 0 for "add"."""
    lowest, highest = dtype.limits
    return const({"add": 0, "mul": 1, "min": highest, "max": lowest}[kind], dtype)


def reduce(
    kind: str, extents: Sequence[Extent], term: Callable[..., Expr], initial: Expr | None = None
) -> Expr:
    """The reduction of `term(*position)` over a box, by "add", "mul", "min" or "max".

    dot = reduce("add", [n], lambda k: a[k] * b[k])
    """
    axes = tuple(Axis(as_extent(extent), "k") for extent in extents)
    return reduce_over(kind, axes, term(*map(as_index, axes)), initial)


def reduce_over(kind: str, axes: Sequence[Axis], term: Expr, initial: Expr | None = None) -> Expr:
    """The reduction of `term` over axes that exist already. Those of extent 1 get no loop."""
    start = neutral(kind, term.dtype) if initial is None else initial
    if any(axis.extent == 0 for axis in axes):
        return start
    moving = tuple(axis for axis in axes if axis.extent != 1)
    if not moving:
        return term if initial is None else op(kind, start, term)
    return Reduce(kind, moving, term, start)


def while_loop(initials: Sequence[Expr], step: Callable[..., Sequence[Expr]]) -> tuple[Expr, ...]:
    """The state after `state = step(*state)` has been repeated while `state[0]`, a bool, holds.

    The step must end the loop, and be safe to evaluate for a state that has already ended it.
    """
    state = tuple(LoopState("state", initial.dtype) for initial in initials)
    steps = tuple(step(*state))
    if state[0].dtype is not BOOL or [e.dtype for e in steps] != [v.dtype for v in state]:
        raise TypeError("a step must keep the state's types, the first of which is bool")
    return tuple(WhileExpr(state, (*initials, *steps), pick) for pick in range(len(state)))


def reduce_while(
    kind: str,
    cursor: Sequence[Expr],
    step: Callable[..., tuple[Sequence[Expr], Expr]],
    initial: Expr,
) -> Expr:
    """A reduction whose length depends on the data. A long sum of floats is compensated.

    `cursor` is the state of a `while_loop`, and `step(*cursor)` gives the next one and a term.
    """
    is_float_sum = kind == "add" and initial.dtype.is_float

    def advance(*state: Expr) -> list[Expr]:
        following, term = step(*state[: len(cursor)])
        if not is_float_sum:
            return [*following, op(kind, state[-1], term)]
        total, lost, count = state[len(cursor) :]
        corrected = select(count < LONGEST_PLAIN_SUM, term, term + lost)
        return [*following, *add_with_error(total, corrected), count + 1]

    compensation = [const(0, initial.dtype), const(0, INT32)] if is_float_sum else []
    return while_loop([*cursor, initial, *compensation], advance)[len(cursor)]
