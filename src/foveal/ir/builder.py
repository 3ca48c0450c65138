"""Writes statements in the order, and with the nesting, of the Python that describes them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from foveal.core.dtypes import INDEX, DType
from foveal.ir.arithmetic import cast, splat
from foveal.ir.expr import Axis, Const, Expr, Extent, Operand, Var
from foveal.ir.index import as_index
from foveal.ir.stmt import Allocate, Assign, Block, Call, For, If, Kernel, Let, Stmt, Store, While
from foveal.ir.tensor import Tensor


class Builder:
    """A kernel under construction. Each `with` opens a block, and each call adds a statement.

    with builder.loop(0, n) as i:
        builder.store(y, i, x[i] * 2)
    kernel = builder.finish()
    """

    def __init__(self) -> None:
        self._block: list[Stmt] = []

    def finish(self) -> Kernel:
        return Kernel(tuple(self._block))

    @contextmanager
    def _nested(self, enclose: Callable[[Block], Stmt]) -> Iterator[None]:
        outer, self._block = self._block, []
        yield
        body, self._block = tuple(self._block), outer
        outer.append(enclose(body))

    @contextmanager
    def loop(self, start: Extent, stop: Extent, counter: Var | None = None) -> Iterator[Expr]:
        """Opens a `For` and yields its counter. A loop that runs just once may be left out."""
        first, end = as_index(start), as_index(stop)
        if counter is None and (end - first).bounds == (1, 1):
            yield first
            return
        if counter is None:
            counter = Var("i", INDEX, (first.bounds[0], max(first.bounds[0], end.bounds[1] - 1)))
        with self._nested(lambda body: For(counter, first, end, body)):
            yield counter

    @contextmanager
    def loops(self, axes: Iterable[Axis]) -> Iterator[None]:
        """Opens a loop nest over a box, whose counters are the axes themselves."""
        with ExitStack() as nest:
            for axis in axes:
                nest.enter_context(self.loop(0, axis.extent, axis))
            yield

    def while_(self, condition: Expr) -> AbstractContextManager[None]:
        return self._nested(lambda body: While(condition, body))

    def if_(self, condition: Expr, *, is_fast_path: bool = False) -> AbstractContextManager[None]:
        return self._nested(lambda body: If(condition, body, (), is_fast_path))

    def else_(self) -> AbstractContextManager[None]:
        """Opens the other branch of the `if_` that has just ended."""
        branch = self._block.pop()
        assert isinstance(branch, If), "else_ must directly follow if_"
        return self._nested(lambda body: dataclasses.replace(branch, otherwise=body))

    def let(self, value: Expr, name: str = "v", *, within: Axis | None = None) -> Expr:
        """A name for the value as it is now, whatever is assigned or stored later.

        With `within`, the caller vouches that it is a position along that axis.
        """
        if isinstance(value, Const):
            return value
        variable = Var(name, value.dtype, (value if within is None else within).bounds, value.lanes)
        self.define(variable, value)
        return variable

    def define(self, variable: Var, value: Expr) -> None:
        """Binds a variable that expressions already mention, as `let` binds a new one."""
        self._block.append(Let(variable, value))

    def variable(self, initial: Expr, name: str = "v") -> Var:
        """A new mutable variable, for `assign` to change."""
        variable = Var(name, initial.dtype, lanes=initial.lanes)
        self._block.append(Let(variable, initial, mutable=True))
        return variable

    def assign(self, variable: Var, value: Operand) -> None:
        self._block.append(Assign(variable, splat(cast(value, variable.dtype), variable.lanes)))

    def allocate(self, size: int, dtype: DType, *, shared: bool = False) -> Tensor:
        """A new scratch array: private, or with `shared` in a work-group's local memory."""
        tensor = Tensor((size,), dtype)
        self._block.append(Allocate(tensor, shared))
        return tensor

    def store(self, tensor: Tensor, offset: Extent, value: Operand) -> None:
        self._block.append(Store(tensor, as_index(offset), cast(value, tensor.dtype)))

    def call(self, effect: str, *args: Extent) -> None:
        """Calls an effect that gives no value, such as "barrier"."""
        self._block.append(Call(effect, tuple(map(_as_operand, args))))

    def atomic(self, kind: str, tensor: Tensor, offset: Extent, value: Operand) -> Var:
        """Combines `value` into an element by "add", "min" or "max", and gives the old element."""
        old, args = Var("old", tensor.dtype), (as_index(offset), cast(value, tensor.dtype))
        self._block.append(Call(f"atomic_{kind}", args, old, tensor))
        return old

    def query(self, result: Var, effect: str, *args: Extent) -> Var:
        """Calls an effect that gives a value, and names that value `result`."""
        self._block.append(Call(effect, tuple(map(_as_operand, args)), result))
        return result


def _as_operand(arg: Extent) -> Expr:
    """An effect's argument. A plain number is an index, and data keeps its type and lanes."""
    return arg if isinstance(arg, Expr) and arg.dtype is not INDEX else as_index(arg)
