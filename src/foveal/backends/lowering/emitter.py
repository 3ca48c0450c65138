"""What the code generators share: each value is computed once, in the outermost loop it can be."""

from __future__ import annotations

import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from foveal.backends.lowering.loops.vectors import consecutive_from, first_offset
from foveal.backends.lowering.rewrites.float16 import FROM_HALF, TO_HALF
from foveal.core.dtypes import BOOL, FLOAT16, FLOAT32, INDEX, UINT8, UINT16
from foveal.ir.arithmetic import cast, splat
from foveal.ir.expr import Cast, Const, Expr, Linear, Load, Op, Var
from foveal.ir.stmt import Allocate, Assign, Block, Call, For, If, Kernel, Let, Store, While
from foveal.ir.tensor import Tensor

IN_MEMORY = {BOOL: UINT8, FLOAT16: UINT16}

_NOTHING: frozenset[Var | Tensor] = frozenset()


@dataclass(slots=True)
class _Computed:
    text: str
    depth: int
    """The scope that holds its instructions."""
    watches: frozenset[Var | Tensor]
    """The mutable variables and written tensors, a change to which makes it stale."""


@dataclass
class _Scope:
    floor: int
    """The outermost scope that work may move to: none leaves the branch that guards it."""
    shortcut: int = 0
    """The innermost branch that only the invariants of the loop around it may leave, if any."""
    lines: list[str] = field(default_factory=list)
    computed: list[Expr] = field(default_factory=list)


class Emitter(ABC):
    """Walks a kernel. A subclass says how each node and statement is spelled in its language."""

    def __init__(self, kernel: Kernel) -> None:
        if os.environ.get("FOVEAL_VERIFY_IR") == "1":
            from foveal.ir.verify import verify

            verify(kernel)
        self.kernel = kernel
        self.tensor_names = {tensor: f"t{number}" for number, tensor in enumerate(kernel.tensors)}
        self._numbers = itertools.count()
        self._scopes = [_Scope(floor=0)]
        self._destination = self._scopes[0]
        self._computed: dict[Expr, _Computed] = {}
        self._watchers: dict[Var | Tensor, list[Expr]] = {}
        self.first_offset = functools.cache(first_offset)
        self.mutables: dict[Var, str] = {}

    def fresh(self, stem: str = "v") -> str:
        return f"{stem}{next(self._numbers)}"

    def line(self, *lines: str) -> None:
        self._destination.lines.extend(lines)

    def body_lines(self) -> list[str]:
        self._block(self.kernel.body)
        return self._scopes[0].lines

    def bind(self, variable: Var, text: str) -> None:
        """Gives an immutable variable its spelling, for the rest of the current scope."""
        self._remember(variable, _Computed(text, len(self._scopes) - 1, frozenset()))

    def nested(self, body: Block, owner: For | While | If, counter: str = "") -> list[str]:
        """The lines of an inner block. What does not change in it lands in the current one."""
        self.forget_all_that_can_change()
        outer, depth = self._scopes[-1], len(self._scopes)
        if isinstance(owner, For) and not _is_a_branch(owner):
            self._scopes.append(_Scope(outer.floor, outer.shortcut))
        elif isinstance(owner, If) and owner.is_shortcut:
            self._scopes.append(_Scope(outer.shortcut or outer.floor, depth))
        else:
            self._scopes.append(_Scope(depth))
        self._destination = self._scopes[-1]
        if isinstance(owner, For):
            self.bind(owner.counter, counter)
        self._block(body)
        scope = self._scopes.pop()
        for node in scope.computed:
            self._computed.pop(node, None)
        self._destination = self._scopes[-1]
        return scope.lines

    def _block(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Let(mutable=False):
                    self.bind(statement.variable, self.freeze(statement.value))
                case Let():
                    self.mutables[statement.variable] = self.declare(statement)
                case Assign():
                    self.assign(statement)
                    self._forget(statement.variable)
                case Store():
                    self.store(statement.tensor, statement.offset, _as_stored(statement))
                    self._forget(statement.tensor)
                case Allocate():
                    self.tensor_names[statement.tensor] = self.allocate(statement)
                case Call():
                    self.call(statement)
                    self.forget_all_that_can_change()
                case For():
                    self.loop(statement)
                case While():
                    self.repeat(statement)
                case If():
                    self.branch(statement)

    def _forget(self, changed: Var | Tensor) -> None:
        for node in self._watchers.pop(changed, ()):
            self._computed.pop(node, None)

    def forget_all_that_can_change(self) -> None:
        for changed in list(self._watchers):
            self._forget(changed)

    def _remember(self, node: Expr, computed: _Computed) -> None:
        self._computed[node] = computed
        self._scopes[computed.depth].computed.append(node)
        for watched in computed.watches:
            self._watchers.setdefault(watched, []).append(node)

    def value(self, root: Expr) -> str:
        """The spelling of `root`, after emitting whatever it still needs."""
        known = self._computed
        if found := known.get(root):
            return found.text
        path: list[tuple[Expr, Expr | None, Sequence[Expr], Iterator[Expr]]] = []
        siblings = iter((root,))
        while True:
            for node in siblings:
                if node not in known:
                    simpler = self._simplified(node) if node.args else None
                    operands = self.operands(node) if simpler is None else (simpler,)
                    path.append((node, simpler, operands, siblings))
                    siblings = iter(operands)
                    break
            else:
                if not path:
                    return known[root].text
                node, simpler, operands, siblings = path.pop()
                if node in known:
                    continue
                if type(node) is Linear:
                    simpler = self._as_additions(node)
                if simpler is None:
                    self._remember(node, self._compute(node, operands))
                else:
                    self.value(simpler := splat(simpler, node.lanes))
                    self._remember(node, known[simpler])

    def operands(self, node: Expr) -> Sequence[Expr]:
        """What must be spelled before the node."""
        if type(node) is Op and (lanes := node.lanes) > 1:
            return [arg if arg.lanes == lanes else splat(arg, lanes) for arg in node.args]
        if isinstance(node, Load) and (first := self.first_offset(node)) is not None:
            return (first,)
        return node.args

    def _compute(self, node: Expr, needed: Sequence[Expr]) -> _Computed:
        """Spells the node in the outermost scope that its operands and its loads allow."""
        scope, operands = self._scopes[-1], []
        depth, watches = scope.floor, _NOTHING
        for operand in map(self._computed.__getitem__, needed):
            operands.append(operand.text)
            if operand.depth > depth:
                depth = operand.depth
            if operand.watches:
                watches = watches | operand.watches if watches else operand.watches
        depth += depth + 1 == scope.shortcut
        if isinstance(node, Var):
            watches = frozenset({node})
        elif isinstance(node, Load):
            if node.tensor in self.kernel.written:
                watches |= {node.tensor}
            if depth < scope.shortcut and node.lanes > 1 and not _is_always_inside(node):
                # The shortcut's test may be all that keeps it inside its tensor.
                depth = scope.shortcut
        if watches:
            depth = len(self._scopes) - 1
        self._destination = self._scopes[depth]
        text = self.spell(node, operands)
        self._destination = scope
        return _Computed(text, depth, watches)

    def _simplified(self, node: Expr) -> Expr | None:
        if isinstance(node, Load) and node.dtype is BOOL:
            return cast(Load(node.tensor, node.args, UINT8), BOOL)
        if node.dtype is FLOAT16 and isinstance(node, Load):
            return Op(FROM_HALF, (Load(node.tensor, node.args, UINT16),), FLOAT16)
        if node.dtype is FLOAT16 and isinstance(node, Cast):
            return Op(FROM_HALF, (Op(TO_HALF, (cast(node.args[0], FLOAT32),), UINT16),), FLOAT16)
        return self.lowered(node)

    def _as_additions(self, node: Linear) -> Expr:
        """Slowest-changing terms first, so that partial sums can leave the inner loops."""
        terms = sorted(
            zip(node.args, node.weights, strict=True),
            key=lambda item: (item[0].lanes, self._computed[item[0]].depth),
        )
        parts = [term if w == 1 else Op("mul", (term, Const(w, INDEX)), INDEX) for term, w in terms]
        total, *others = [*parts, Const(node.offset, INDEX)] if node.offset else parts
        for part in others:
            total = Op("add", (total, part), INDEX)
        return total

    @abstractmethod
    def lowered(self, node: Expr) -> Expr | None:
        """`node` in simpler terms, if the language has no spelling for it."""

    @abstractmethod
    def spell(self, node: Expr, operands: list[str]) -> str:
        """Emits one node, whose operands all have its lanes. A variable here is a mutable one."""

    @abstractmethod
    def freeze(self, value: Expr) -> str:
        """A spelling of `value` that later assignments do not change."""

    @abstractmethod
    def declare(self, statement: Let) -> str: ...
    @abstractmethod
    def assign(self, statement: Assign) -> None: ...
    @abstractmethod
    def allocate(self, statement: Allocate) -> str: ...
    @abstractmethod
    def store(self, tensor: Tensor, offset: Expr, value: Expr) -> None: ...
    @abstractmethod
    def call(self, statement: Call) -> None: ...
    @abstractmethod
    def loop(self, statement: For) -> None: ...
    @abstractmethod
    def repeat(self, statement: While) -> None: ...
    @abstractmethod
    def branch(self, statement: If) -> None: ...


def _is_a_branch(loop: For) -> bool:
    """Whether it runs once or never. Its counter is then a constant, and holds no load inside."""
    fewest, most = (loop.stop - loop.start).bounds
    return fewest < 1 and most <= 1


def _is_always_inside(access: Load) -> bool:
    tensor, (low, high) = access.tensor, access.args[0].bounds
    last_byte = high * tensor.dtype.size + access.dtype.size
    return len(access.args) == 1 and tensor.is_sized and low >= 0 and last_byte <= tensor.nbytes


def _as_stored(statement: Store) -> Expr:
    value = statement.value
    if value.dtype is FLOAT16:
        unrounded = value.args[0] if isinstance(value, Cast) else value
        value = Op(TO_HALF, (cast(unrounded, FLOAT32),), UINT16)
    return splat(cast(value, UINT8) if value.dtype is BOOL else value, statement.offset.lanes)


def address_of(offset: Expr) -> Expr:
    """One lane for an access to consecutive elements; every lane for a gather or a scatter."""
    first = consecutive_from(offset)
    return offset if first is None else first
