"""Walking and rewriting expressions. Walks do not recurse, so depth has no limit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeGuard, TypeVar

import numpy as np

from foveal.core import shape_functions
from foveal.core.dtypes import INDEX
from foveal.core.symbols import SymbolicInteger
from foveal.core.weak import WeakKeys
from foveal.ir import index
from foveal.ir.arithmetic import bitcast, cast, const, op, select, shuffle, splat
from foveal.ir.expr import (
    Axis,
    Cast,
    Const,
    Dimension,
    Expr,
    Extent,
    Linear,
    Load,
    LoopExpr,
    LoopState,
    Op,
    Packed,
    Reduce,
    Shuffle,
    Var,
    WhileExpr,
)
from foveal.ir.operations import OPERATIONS
from foveal.ir.tensor import Concatenation, Primitive, Stage, Tensor, load, position_of

Node = TypeVar("Node")
Kind = TypeVar("Kind", bound=Expr)


def postorder(roots: Iterable[Node], children: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Each node of an acyclic graph once, after its children."""
    seen: set[Node] = set()
    path: list[tuple[Node, Iterator[Node]]] = []
    siblings = iter(roots)
    while True:
        for node in siblings:
            if node not in seen:
                seen.add(node)
                if below := children(node):
                    path.append((node, siblings))
                    siblings = iter(below)
                    break
                yield node
        else:
            if not path:
                return
            node, siblings = path.pop()
            yield node


def walk(*roots: Expr) -> list[Expr]:
    """Each node once, after its operands. It is `postorder`, without the cost of callbacks."""
    done: dict[Expr, None] = {}
    path: list[tuple[Expr, Iterator[Expr]]] = []
    siblings = iter(roots)
    while True:
        for node in siblings:
            if node not in done:
                if node.args:
                    path.append((node, siblings))
                    siblings = iter(node.args)
                    break
                done[node] = None
        else:
            if not path:
                return list(done)
            node, siblings = path.pop()
            done[node] = None


def outside_reductions(*roots: Expr) -> Iterator[Expr]:
    """The nodes of a `walk`, less those inside a reduction or a while loop."""
    return postorder(roots, lambda node: () if isinstance(node, LoopExpr) else node.args)


def find(kind: type[Kind], *roots: Expr) -> list[Kind]:
    """The nodes of one class, in the order of a `walk`."""
    return [node for node in walk(*roots) if isinstance(node, kind)]


def is_op(node: Expr, name: str) -> bool:
    return isinstance(node, Op) and node.name == name


def is_border(node: Expr) -> TypeGuard[Op]:
    """Whether a node is one of the border rules, such as "replicate"."""
    return isinstance(node, Op) and OPERATIONS[node.name].is_border


def loop_variables(*roots: Expr) -> set[Var]:
    """The free variables that change within a kernel, as run-time extents do not."""
    return {var for root in roots for var in root.free if isinstance(var, Axis | LoopState)}


def tensors_read(*roots: Expr) -> list[Tensor]:
    """The tensors that the expressions load from directly, each once."""
    return list({node.tensor: None for node in walk(*roots) if isinstance(node, Load)})


class _Survey(NamedTuple):
    """What nearly every matcher asks of a stage's body."""

    sources: tuple[Tensor, ...]
    has_loops: bool


_surveys: WeakKeys[Stage, _Survey] = WeakKeys()


def _survey(stage: Stage) -> _Survey:
    if known := _surveys.get(stage):
        return known
    nodes = walk(stage.body)
    sources = {node.tensor: None for node in nodes if isinstance(node, Load)}
    has_loops = any(isinstance(node, LoopExpr) for node in nodes)
    return _surveys.setdefault(stage, _Survey(tuple(sources), has_loops))


def upstream(*tensors: Tensor) -> Iterator[Tensor]:
    """The tensors and all that they are computed from, producers first."""
    return postorder(tensors, sources_of)


def sources_of(tensor: Tensor) -> Sequence[Tensor]:
    """The tensors that a tensor is directly computed from."""
    if isinstance(tensor, Concatenation):
        return tensor.parts
    if isinstance(tensor, Stage):
        return _survey(tensor).sources
    return tensor.sources if isinstance(tensor, Primitive) else ()


def is_computed(tensor: Tensor) -> bool:
    """Whether a tensor is a stage or a primitive, and so no input or constant tensor."""
    return isinstance(tensor, (Stage, Primitive))


def reduces(tensor: Tensor) -> bool:
    """Whether a tensor is a stage whose own body has a reduction or a while loop."""
    return isinstance(tensor, Stage) and _survey(tensor).has_loops


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """`node` with other arguments, simplified."""
    if args == node.args:
        return node
    match node:
        case Op():
            return _rebuild_operation(node, args)
        case Linear():
            return index.weighted_sum(zip(args, node.weights, strict=True), node.offset)
        case Load():
            return load(node.tensor, args, node.dtype)
        case Cast():
            return cast(args[0], node.dtype)
        case Reduce():
            return Reduce(node.kind, node.axes, *args)
        case WhileExpr():
            return WhileExpr(node.state, args, node.pick)
        case Packed():
            return Packed(splat(args[0], node.args[0].lanes), node.count, node.dtype)
    assert isinstance(node, Shuffle)
    widths = (source.lanes for source in node.args)
    return shuffle(tuple(map(splat, args, widths)), node.picks)


def _rebuild_operation(node: Op, args: tuple[Expr, ...]) -> Expr:
    if node.name == "select":
        return select(*args)
    if node.name == "bitcast":
        return bitcast(args[0], node.dtype)
    if not OPERATIONS[node.name].folds:
        return Op(node.name, args, node.dtype)
    if node.dtype is INDEX and node.name in ("div", "rem"):
        dividend, divisor = args
        if isinstance(divisor, Const) and dividend.bounds[0] >= 0:
            return dividend // divisor if node.name == "div" else dividend % divisor
    return op(node.name, *args)


def rewrite(root: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Applies `rule` from the leaves up. It returns a replacement, or `None` to keep the node."""
    rewritten: dict[Expr, Expr] = {}
    is_changed = False
    for node in walk(root):
        updated = (
            rebuild(node, tuple(map(rewritten.__getitem__, node.args))) if is_changed else node
        )
        if (replacement := rule(updated)) is not None:
            updated, is_changed = replacement, True
        rewritten[node] = updated
    return rewritten[root]


def replace(root: Expr, replacements: Mapping[Kind, Expr]) -> Expr:
    """Replaces whole subexpressions."""
    return replace_all([root], replacements)[0]


def replace_all(roots: Sequence[Expr], replacements: Mapping[Kind, Expr]) -> list[Expr]:
    """Replaces subexpressions in several roots. What those share is rebuilt once."""
    done: dict[Expr, Expr] = dict(replacements.items())
    for node in postorder(roots, lambda node: () if node in done else node.args):
        if node not in done:
            done[node] = rebuild(node, tuple(map(done.__getitem__, node.args)))
    return [done[root] for root in roots]


Variable = TypeVar("Variable", bound=Var)


def substitute(root: Expr, values: Mapping[Variable, Extent]) -> Expr:
    """Replaces variables. Faster than `replace`, as it skips whatever does not mention them."""
    return substitute_all([root], values)[0]


def substitute_all(roots: Sequence[Expr], values: Mapping[Variable, Extent]) -> list[Expr]:
    """Replaces variables in several roots. What those share is rebuilt once."""
    done: dict[Expr, Expr] = {
        variable: value if isinstance(value, Expr) else Const(value, INDEX)
        for variable, value in values.items()
    }
    # This is the compiler's hottest loop, so it does without `postorder` and its callbacks.
    is_unaffected = frozenset(values).isdisjoint
    path: list[tuple[Expr, Iterator[Expr]]] = []
    siblings = iter(roots)
    while True:
        for node in siblings:
            if node.args and node not in done and not is_unaffected(node.free):
                path.append((node, siblings))
                siblings = iter(node.args)
                break
        else:
            if not path:
                return list(map(done.get, roots, roots))
            node, siblings = path.pop()
            done[node] = rebuild(node, tuple(map(done.get, node.args, node.args)))


def inline(
    root: Expr, wanted: Callable[[Load], bool], within: Callable[[Expr], Iterable[Expr]] = walk
) -> Expr:
    """Replaces each `wanted` load of a stage by the stage's body, and so on within that body."""
    while True:
        bodies = {
            access: substitute(
                source.body, dict(zip(source.axes, position_of(access), strict=True))
            )
            for access in within(root)
            if isinstance(access, Load)
            and isinstance(source := access.tensor, Stage)
            and wanted(access)
        }
        if not bodies:
            return root
        root = replace(root, bodies)


def resolve(extent: Extent, values: Mapping[Var, int]) -> int:
    """The value of a run-time extent, given those of its variables."""
    if not isinstance(extent, Expr):
        return extent
    match extent:
        case Var():
            return values[extent]
        case Const():
            return int(extent.value)
        case Linear():
            total = extent.offset
            for term, weight in zip(extent.args, extent.weights, strict=True):
                total += weight * resolve(term, values)
            return total
    args = [resolve(arg, values) for arg in extent.args]
    if isinstance(extent, Op) and extent.dtype is INDEX:
        if quick := shape_functions.OPERATIONS.get(extent.name):  # NumPy's are slow, and wrap.
            return quick(*args)
        if numpy := OPERATIONS[extent.name].numpy:
            return int(numpy(*map(np.int64, args)))
    constants = (const(value, arg.dtype) for value, arg in zip(args, extent.args, strict=True))
    return index.known(rebuild(extent, tuple(constants)))


def hint_of(variable: Var) -> int | None:
    """The size hint of a variable, if it is a dimension that has one."""
    return variable.hint if isinstance(variable, Dimension) else None


def hinted(extent: Extent) -> int:
    """An extent's value at its dimensions' size hints, for choices that affect only speed.

    A variable without a hint takes its largest value.
    """
    extent = index.as_extent(extent.formula) if isinstance(extent, SymbolicInteger) else extent
    free = extent.free if isinstance(extent, Expr) else ()
    hints = {v: hint for v in free if (hint := hint_of(v)) is not None}
    if isinstance(extent, Expr) and not hints:
        return int(extent.bounds[1])
    values = {v: hints.get(v, int(v.bounds[1])) for v in free}
    return max(resolve(extent, values), 1) if values else resolve(extent, values)
