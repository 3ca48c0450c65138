"""The base of the code generators: common subexpressions, and loop-invariant code motion.

Each value is computed once, in the outermost loop that it can be.
"""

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
"""The types that memory holds in another form than registers do."""

_NOTHING: frozenset[Var | Tensor] = frozenset()


@dataclass(slots=True)
class _Computed:
    """A value that has been emitted."""

    text: str
    """Its name or literal in the generated code."""
    depth: int
    """The scope that holds its instructions."""
    watches: frozenset[Var | Tensor]
    """The mutable variables and written tensors, a change to which makes it stale."""


@dataclass
class _OpenBlock:
    """An open block of generated code. Its depth is its place in the stack of those."""

    floor: int
    """The outermost depth that work may be hoisted to: none leaves the branch that guards it."""
    fast_path: int = 0
    """The depth of the innermost fast path, or 0. Only its loop's invariants may leave it."""
    lines: list[str] = field(default_factory=list)
    computed: list[Expr] = field(default_factory=list)


class Emitter(ABC):
    """A code generator, less its language: a subclass renders each node and statement.

    This class decides where each value is computed. It reuses a value until a store or an
    assignment makes it stale.
    """

    def __init__(self, kernel: Kernel) -> None:
        if os.environ.get("FOVEAL_VERIFY_IR") == "1":
            from foveal.ir.verify import verify

            verify(kernel)
        self.kernel = kernel
        self.tensor_names = {tensor: f"t{number}" for number, tensor in enumerate(kernel.tensors)}
        self._numbers = itertools.count()
        self._scopes = [_OpenBlock(floor=0)]
        self._destination = self._scopes[0]
        self._computed: dict[Expr, _Computed] = {}
        self._watchers: dict[Var | Tensor, list[Expr]] = {}
        self.first_offset = functools.cache(first_offset)
        self.mutables: dict[Var, str] = {}

    def fresh(self, stem: str = "v") -> str:
        """A name that the generated code has not used."""
        return f"{stem}{next(self._numbers)}"

    def line(self, *lines: str) -> None:
        """Appends lines to the block that is being written, which for a hoisted value is outer."""
        self._destination.lines.extend(lines)

    def body_lines(self) -> list[str]:
        """Emits the whole kernel, and returns its lines."""
        self._block(self.kernel.body)
        return self._scopes[0].lines

    def bind(self, variable: Var, text: str) -> None:
        """Gives an immutable variable its text, for the rest of the current scope."""
        self._remember(variable, _Computed(text, len(self._scopes) - 1, frozenset()))

    def nested(self, body: Block, owner: For | While | If, counter: str = "") -> list[str]:
        """The lines of an inner block. What is hoisted out of it lands in an enclosing one."""
        self.forget_all_that_can_change()
        outer, depth = self._scopes[-1], len(self._scopes)
        if isinstance(owner, For) and not _is_a_branch(owner):
            self._scopes.append(_OpenBlock(outer.floor, outer.fast_path))
        elif isinstance(owner, If) and owner.is_fast_path:
            self._scopes.append(_OpenBlock(outer.fast_path or outer.floor, depth))
        else:
            self._scopes.append(_OpenBlock(depth))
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
                    self.while_loop(statement)
                case If():
                    self.branch(statement)

    def _forget(self, changed: Var | Tensor) -> None:
        for node in self._watchers.pop(changed, ()):
            self._computed.pop(node, None)

    def forget_all_that_can_change(self) -> None:
        """Drops each value that depends on a mutable variable or a written tensor."""
        for changed in list(self._watchers):
            self._forget(changed)

    def _remember(self, node: Expr, computed: _Computed) -> None:
        self._computed[node] = computed
        self._scopes[computed.depth].computed.append(node)
        for watched in computed.watches:
            self._watchers.setdefault(watched, []).append(node)

    def value(self, root: Expr) -> str:
        """The text that stands for `root`, after emitting whatever it still needs."""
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
        """The values that must be emitted before the node."""
        if type(node) is Op and (lanes := node.lanes) > 1:
            return [arg if arg.lanes == lanes else splat(arg, lanes) for arg in node.args]
        if isinstance(node, Load) and (first := self.first_offset(node)) is not None:
            return (first,)
        return node.args

    def _compute(self, node: Expr, needed: Sequence[Expr]) -> _Computed:
        """Renders the node in the outermost scope that its operands and its loads allow."""
        scope, operands = self._scopes[-1], []
        depth, watches = scope.floor, _NOTHING
        for operand in map(self._computed.__getitem__, needed):
            operands.append(operand.text)
            if operand.depth > depth:
                depth = operand.depth
            if operand.watches:
                watches = watches | operand.watches if watches else operand.watches
        depth += depth + 1 == scope.fast_path
        if isinstance(node, Var):
            watches = frozenset({node})
        elif isinstance(node, Load):
            if node.tensor in self.kernel.written:
                watches |= {node.tensor}
            if depth < scope.fast_path and node.lanes > 1 and not _is_always_inside(node):
                # The fast path's test may be all that keeps it inside its tensor.
                depth = scope.fast_path
        if watches:
            depth = len(self._scopes) - 1
        self._destination = self._scopes[depth]
        text = self.render(node, operands)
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
        """An affine index as plain additions, ordered so that partial sums are loop-invariant."""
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
        """`node` in simpler terms if the language cannot render it, and otherwise `None`."""

    @abstractmethod
    def render(self, node: Expr, operands: list[str]) -> str:
        """Emits one node and returns its text. Operands have its lanes; a variable is mutable."""

    @abstractmethod
    def freeze(self, value: Expr) -> str:
        """Text for `value` that later assignments do not change."""

    @abstractmethod
    def declare(self, statement: Let) -> str:
        """Emits a mutable variable with its first value, and returns its name."""

    @abstractmethod
    def assign(self, statement: Assign) -> None: ...
    @abstractmethod
    def allocate(self, statement: Allocate) -> str:
        """Emits a scratch array, and returns its name."""

    @abstractmethod
    def store(self, tensor: Tensor, offset: Expr, value: Expr) -> None:
        """Emits a store. The value already has the offset's lanes, and its type in memory."""

    @abstractmethod
    def call(self, statement: Call) -> None: ...
    @abstractmethod
    def loop(self, statement: For) -> None: ...
    @abstractmethod
    def while_loop(self, statement: While) -> None: ...
    @abstractmethod
    def branch(self, statement: If) -> None: ...


def _is_a_branch(loop: For) -> bool:
    """Whether a loop runs once or never, so that nothing may be hoisted out of it.

    Its counter is then a constant, and no longer keeps a load inside the loop.
    """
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


def access_offset(offset: Expr) -> Expr:
    """The offset that an access needs: the first lane's, or all for a gather or a scatter."""
    first = consecutive_from(offset)
    return offset if first is None else first
