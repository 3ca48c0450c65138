"""Statements, and the kernels made of them. In a kernel, tensors are addressed by offset."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from foveal.ir.expr import Expr, Var
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import find, tensors_read


@dataclass(frozen=True, eq=False)
class For:
    """A loop that runs `body` with `counter` at each index in [start, stop).

    Loop-invariant values may be hoisted out of it, unless it runs once at most.
    """

    counter: Var
    start: Expr
    stop: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class While:
    """A loop that runs `body` while `condition`, a scalar bool, holds."""

    condition: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class If:
    """A branch on a scalar bool. No value is hoisted out of it, unless it is a fast path."""

    condition: Expr
    body: Block
    otherwise: Block = ()
    is_fast_path: bool = False
    """Whether the branches are two ways to one result, as in loop versioning.

    Values that are invariant in the loop around it may then be hoisted out of that loop.
    """


@dataclass(frozen=True, eq=False)
class Let:
    """A binding of a variable for the rest of the block. Only a mutable one may be assigned to."""

    variable: Var
    value: Expr
    mutable: bool = False


@dataclass(frozen=True, eq=False)
class Assign:
    """A new value for a variable that a mutable `Let` has bound."""

    variable: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class Allocate:
    """Small scratch memory for the rest of the block, private or shared by a work-group."""

    tensor: Tensor
    shared: bool = False


@dataclass(frozen=True, eq=False)
class Store:
    """A store of `value` at `offset` elements into `tensor`. A vector has an offset per lane."""

    tensor: Tensor
    offset: Expr
    value: Expr


@dataclass(frozen=True, eq=False)
class Call:
    """One of the `effects`, such as a barrier, an atomic or a work-item query."""

    effect: str
    args: tuple[Expr, ...]
    result: Var | None = None
    tensor: Tensor | None = None
    """The tensor that an atomic changes. The first argument is then an offset into it."""


Stmt: TypeAlias = For | While | If | Let | Assign | Allocate | Store | Call
Block: TypeAlias = tuple[Stmt, ...]
"""A list of statements, which is also the scope of the variables that they bind."""


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement of a block, nested ones included."""
    for statement in block:
        yield statement
        if isinstance(statement, For | While | If):
            yield from statements(statement.body)
        if isinstance(statement, If):
            yield from statements(statement.otherwise)


def expressions(block: Block) -> Iterator[Expr]:
    """Every expression that a block evaluates."""
    for statement in statements(block):
        match statement:
            case For():
                yield from (statement.start, statement.stop)
            case While() | If():
                yield statement.condition
            case Let() | Assign():
                yield statement.value
            case Store():
                yield from (statement.offset, statement.value)
            case Call():
                yield from statement.args


def _variable_bound_by(statement: Stmt) -> Var | None:
    match statement:
        case For():
            return statement.counter
        case Let():
            return statement.variable
        case Call():
            return statement.result
    return None


@dataclass(frozen=True, eq=False)
class Kernel:
    """A procedure. Its arguments are the tensors that it uses, then its free variables."""

    body: Block

    @cached_property
    def scalars(self) -> tuple[Var, ...]:
        """Its scalar arguments: the variables that no statement binds."""
        own = set(map(_variable_bound_by, statements(self.body)))
        return tuple(var for var in find(Var, *expressions(self.body)) if var not in own)

    @cached_property
    def written(self) -> tuple[Tensor, ...]:
        """The tensors that it stores to, scratch included."""
        changes = (each for each in statements(self.body) if isinstance(each, Store | Call))
        return tuple(dict.fromkeys(each.tensor for each in changes if each.tensor))

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """Its tensor arguments, the written ones first."""
        own = {each.tensor for each in statements(self.body) if isinstance(each, Allocate)}
        used = dict.fromkeys([*self.written, *tensors_read(*expressions(self.body))])
        return tuple(tensor for tensor in used if tensor not in own)
