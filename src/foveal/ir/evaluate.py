"""Evaluates stages with NumPy. This is the `reference` back end, and how constants are folded.

Each axis in play is a NumPy axis, along which its index is an `arange`; broadcasting does the rest.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foveal.core.dtypes import Array, dense
from foveal.ir import index, intrinsics
from foveal.ir.expr import (
    Axis,
    Cast,
    Const,
    Expr,
    Extent,
    Linear,
    Load,
    LoopExpr,
    Op,
    Reduce,
    Var,
    WhileExpr,
)
from foveal.ir.operations import OPERATIONS
from foveal.ir.tensor import (
    LONGEST_PLAIN_SUM,
    Concatenation,
    ConstTensor,
    Primitive,
    Stage,
    Tensor,
    position_of,
)
from foveal.ir.traverse import postorder, resolve, upstream


def evaluate(
    tensor: Tensor,
    arrays: Mapping[Tensor, Array] | None = None,
    scalars: Mapping[Var, int] | None = None,
) -> Array:
    """The contents of `tensor`, from those of its inputs and the values of its run-time extents."""
    return evaluate_all([tensor], arrays, scalars)[0]


def as_view(tensor: Tensor, arrays: Mapping[Tensor, Array]) -> Array | None:
    """The contents without a copy, if they are just those of an input with its axes reordered."""
    if not isinstance(tensor, Stage) or not isinstance(access := tensor.body, Load):
        return None
    if len(access.args) != access.tensor.rank:
        return None
    moving = [at for at in tensor.position if isinstance(at, Axis)]
    read = [at for at, n in zip(access.args, access.tensor.shape, strict=True) if n != 1]
    if access.tensor not in arrays or access.tensor.size != tensor.size or set(read) != set(moving):
        return None
    reordered = arrays[access.tensor].squeeze().transpose([read.index(at) for at in moving])
    return np.expand_dims(reordered, [axis for axis, n in enumerate(tensor.shape) if n == 1])


def evaluate_all(
    tensors: Sequence[Tensor],
    arrays: Mapping[Tensor, Array] | None = None,
    scalars: Mapping[Var, int] | None = None,
) -> list[Array]:
    """The contents of several tensors. What they share is computed once."""
    contents = {source: dense(array) for source, array in (arrays or {}).items()}
    values = {var: np.array(value, var.dtype.numpy) for var, value in (scalars or {}).items()}
    with np.errstate(all="ignore"):
        for source in upstream(*tensors):
            if isinstance(source, ConstTensor):
                contents[source] = dense(source.data)
            elif isinstance(source, Concatenation):
                contents[source] = np.concatenate([contents[p] for p in source.parts], source.along)
            elif isinstance(source, Stage):
                contents[source] = _Grid(contents, values, ()).fill(source)
            elif isinstance(source, Primitive):
                shape = tuple(resolve(extent, scalars or {}) for extent in source.shape)
                result = source.compute(shape, *(contents[each] for each in source.sources))
                contents[source] = dense(result.astype(source.dtype.numpy, copy=False))
    return [contents[tensor] for tensor in tensors]


class _Grid:
    """The values of expressions at every point of some axes."""

    def __init__(
        self, contents: Mapping[Tensor, Array], scalars: Mapping[Var, Array], axes: tuple[Axis, ...]
    ) -> None:
        self._contents, self._scalars, self._axes = contents, scalars, axes
        self._values: dict[Expr, Any] = dict(scalars.items())
        self.shape = tuple(self._extent(axis.extent) for axis in axes)
        self._values.update(zip(axes, np.indices(self.shape, np.int64, sparse=True), strict=True))

    def _extent(self, extent: Extent) -> int:
        return int(self.value(extent)) if isinstance(extent, Expr) else extent

    def _extended(self, axes: tuple[Axis, ...]) -> _Grid:
        return _Grid(self._contents, self._scalars, (*axes, *self._axes))

    def fill(self, stage: Stage) -> Array:
        grid = self._extended(stage.axes)
        result = np.empty(grid.shape, stage.dtype.numpy)
        if result.size:
            result[...] = grid.value(stage.body)
        return result

    def value(self, root: Expr) -> Any:
        def needed(node: Expr) -> tuple[Expr, ...]:
            return () if node in self._values or isinstance(node, LoopExpr | Load) else node.args

        for node in postorder([root], needed):
            if node not in self._values:
                self._values[node] = self._compute(node)
        return self._values[root]

    def _compute(self, node: Expr) -> Any:
        match node:
            case Const():
                return np.array(node.value, node.dtype.numpy)
            case Load():
                return self._load(node)
            case Reduce():
                return self._reduce(node)
            case WhileExpr():
                return self._while_loop(node)
        args = [self._values[arg] for arg in node.args]
        match node:
            case Linear():
                weighted = zip(args, node.weights, strict=True)
                return sum((arg * weight for arg, weight in weighted), np.int64(node.offset))
            case Cast():
                return args[0].astype(node.dtype.numpy)
            case Op(name="bitcast"):
                return args[0].view(node.dtype.numpy)
            case Op() if numpy := OPERATIONS[node.name].numpy:
                return numpy(*args)
            case Op() if (expanded := intrinsics.expand(node)) is not None:
                return self.value(expanded)
        raise TypeError(f"{node} has no value outside a kernel")

    def _load(self, node: Load) -> Any:
        array = self._contents[node.tensor]
        dtype = node.dtype.numpy if node.dtype is not node.tensor.dtype else array.dtype
        terms, offset = index.split(index.ravel(position_of(node), array.shape))
        if not terms.keys() <= set(self._axes):
            if dtype is array.dtype:
                return array[tuple(self.value(arg) for arg in position_of(node))]
            starts = array.size - dtype.itemsize // array.itemsize + 1
            return np.ndarray(starts, dtype, array, 0, array.itemsize)[self.value(*node.args)]
        # An affine access is a view: transposing or packing weights then costs a single copy.
        steps = [terms.get(axis, 0) * array.itemsize for axis in self._axes]
        shape = [extent if step else 1 for extent, step in zip(self.shape, steps, strict=True)]
        return np.ndarray(shape, dtype, array, offset * array.itemsize, steps)

    def _reduce(self, node: Reduce) -> Any:
        grid, depth = self._extended(node.axes), len(node.axes)
        initial, term, combine = self.value(node.initial), node.term, OPERATIONS[node.kind].numpy
        assert isinstance(combine, np.ufunc), f"{node.kind} is no reduction"
        if not (count := math.prod(grid.shape[:depth])):
            return initial
        # NumPy sums pairwise along one contiguous axis only, and otherwise one term after another.
        is_long = node.kind == "add" and node.dtype.is_float and count > LONGEST_PLAIN_SUM
        working = np.dtype(np.float64) if is_long else node.dtype.numpy
        is_product = isinstance(term, Op) and term.name == "mul"
        if node.kind == "add" and is_product and term.free.issuperset(node.axes):
            total = grid._sum_of_products(term.args, depth, working)
        else:
            terms = grid._at_full_rank(term)
            terms = np.broadcast_to(terms, grid.shape[:depth] + terms.shape[depth:])
            total = combine.reduce(terms, tuple(range(depth)), working)
        return combine(initial, total).astype(node.dtype.numpy, copy=False)

    def _while_loop(self, node: WhileExpr) -> Any:
        """The result of a while loop. All points step together; finished ones keep their state."""
        state = [self.value(initial) for initial in node.initials]
        while np.any(state[0]):
            scalars = {**self._scalars, **dict(zip(node.state, state, strict=True))}
            grid = _Grid(self._contents, scalars, self._axes)
            stepped = zip(map(grid.value, node.steps), state, strict=True)
            state = [np.where(state[0], new, old) for new, old in stepped]
        for pick, value in enumerate(state):
            self._values[WhileExpr(node.state, node.args, pick)] = value
        return state[node.pick]

    def _at_full_rank(self, node: Expr) -> Array:
        return np.array(self.value(node), copy=None, ndmin=len(self.shape))

    def _sum_of_products(self, pair: Sequence[Expr], depth: int, working: np.dtype[Any]) -> Any:
        """Sums over the first `depth` axes without ever holding all the products."""
        factors = [self._at_full_rank(each).astype(working, copy=False) for each in pair]
        shape = np.broadcast_shapes(*(factor.shape for factor in factors))
        operands: list[Any] = []
        for factor in factors:
            operands += [factor.squeeze(), [i for i, n in enumerate(factor.shape) if n != 1]]
        kept = [i for i, n in enumerate(shape) if i >= depth and n != 1]
        return np.einsum(*operands, kept, optimize=True).reshape(shape[depth:])
