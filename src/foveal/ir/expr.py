"""Typed, immutable expressions.

Equal expressions are one object, so `is` compares them and common subexpressions cost nothing to
find. An expression has one lane or several; a one-lane operand stands for itself in every lane.
Build expressions with Python's operators and the functions of `arithmetic`, which simplify.
"""

from __future__ import annotations

import importlib
import itertools
import operator
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

from foveal.core.dtypes import INDEX, DType
from foveal.core.symbols import SymbolicInteger
from foveal.core.weak import InternTable
from foveal.ir.operations import OPERATIONS, Bounds

if TYPE_CHECKING:
    from foveal.ir.tensor import Tensor

Operand: TypeAlias = "Expr | float"
"""An expression, or a plain number that takes the type of the expressions beside it."""
Extent: TypeAlias = "Expr | int"
"""A size or an index: a plain integer, or an expression of type `INDEX`."""

_interned: InternTable[tuple[Any, ...], Any] = InternTable()
_find = _interned.get
_serial_of = operator.attrgetter("serial")
_serials = itertools.count()
_NO_VARIABLES: frozenset[Var] = frozenset()


class Expr:
    """A node of an expression: a scalar or a vector of `dtype`, computed from `args`."""

    __slots__ = ("__weakref__", "args", "bounds", "dtype", "free", "lanes", "serial")

    args: tuple[Expr, ...]
    dtype: DType
    lanes: int
    bounds: Bounds
    """The least and greatest value that any lane can take."""
    free: frozenset[Var]
    """The variables that it mentions and that no loop within it binds."""
    serial: int
    """Its place in the order of creation, which puts the terms of a sum in a canonical order."""

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators below.

    @classmethod
    def _create(
        cls, key: tuple[Any, ...], dtype: DType, args: tuple[Expr, ...], **fields: Any
    ) -> Self:
        """Makes and interns the node that `key` stands for, and that was not found."""
        node = object.__new__(cls)
        node.dtype, node.args, node.serial = dtype, args, next(_serials)
        lanes, free = 1, _NO_VARIABLES
        for arg in args:
            if arg.lanes > lanes:
                lanes = arg.lanes
            if not (own := arg.free) <= free:
                free = own if free <= own else free | own
        node.lanes, node.free = lanes, free
        for name, value in fields.items():
            setattr(node, name, value)
        bounds = None if dtype.is_float else node._infer_bounds()
        # Data wraps when it leaves its type's range; an index never does.
        node.bounds = (
            bounds if bounds and (dtype is INDEX or dtype.holds(*bounds)) else dtype.limits
        )
        return _interned.setdefault(key, node)  # type: ignore[no-any-return]

    def _infer_bounds(self) -> Bounds | None:
        return None

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression has no truth value until it runs; use select()")

    def __repr__(self) -> str:
        return printer.format_expr(self)

    # fmt: off
    def __add__(self, other: Operand) -> Expr: return arithmetic.op("add", self, other)
    def __radd__(self, other: Operand) -> Expr: return arithmetic.op("add", other, self)
    def __sub__(self, other: Operand) -> Expr: return arithmetic.op("sub", self, other)
    def __rsub__(self, other: Operand) -> Expr: return arithmetic.op("sub", other, self)
    def __mul__(self, other: Operand) -> Expr: return arithmetic.op("mul", self, other)
    def __rmul__(self, other: Operand) -> Expr: return arithmetic.op("mul", other, self)
    def __truediv__(self, other: Operand) -> Expr: return arithmetic.op("div", self, other)
    def __rtruediv__(self, other: Operand) -> Expr: return arithmetic.op("div", other, self)
    def __floordiv__(self, other: Operand) -> Expr: return arithmetic.floor_divide(self, other)
    def __rfloordiv__(self, other: Operand) -> Expr: return arithmetic.floor_divide(other, self)
    def __mod__(self, other: Operand) -> Expr: return arithmetic.modulo(self, other)
    def __and__(self, other: Operand) -> Expr: return arithmetic.op("and", self, other)
    def __or__(self, other: Operand) -> Expr: return arithmetic.op("or", self, other)
    def __xor__(self, other: Operand) -> Expr: return arithmetic.op("xor", self, other)
    def __lshift__(self, other: Operand) -> Expr: return arithmetic.op("shl", self, other)
    def __rshift__(self, other: Operand) -> Expr: return arithmetic.op("shr", self, other)
    def __lt__(self, other: Operand) -> Expr: return arithmetic.op("lt", self, other)
    def __le__(self, other: Operand) -> Expr: return arithmetic.op("le", self, other)
    def __gt__(self, other: Operand) -> Expr: return arithmetic.op("lt", other, self)
    def __ge__(self, other: Operand) -> Expr: return arithmetic.op("le", other, self)
    def __neg__(self) -> Expr: return arithmetic.negate(self)
    def __abs__(self) -> Expr: return arithmetic.op("abs", self)
    def __invert__(self) -> Expr: return arithmetic.op("xor", self, -1)
    # fmt: on


class Const(Expr):
    """A number. Make one with `arithmetic.const`, which first rounds it to its type."""

    __slots__ = ("spelling", "value")
    value: float
    spelling: str
    """The value's `repr`, which tells 0.0 from -0.0 where `==` does not."""

    def __new__(cls, value: float, dtype: DType) -> Self:
        spelling = repr(value)
        key = "Const", dtype.name, spelling
        node: Self | None = _find(key)
        return cls._create(key, dtype, (), value=value, spelling=spelling) if node is None else node

    def _infer_bounds(self) -> Bounds:
        return self.value, self.value


class Var(Expr):
    """A loop counter, a run-time argument or a named value. Each one is distinct."""

    __slots__ = ("name",)
    name: str

    def __new__(
        cls, name: str, dtype: DType = INDEX, bounds: Bounds | None = None, lanes: int = 1
    ) -> Self:
        node = object.__new__(cls)
        node.dtype, node.args, node.serial = dtype, (), next(_serials)
        node.name, node.lanes, node.bounds = name, lanes, bounds or dtype.limits
        return node

    def as_size(self, formula: Expr) -> Extent:
        """What the shape of a tensor holds for an extent that mentions this variable."""
        return formula

    @property
    def free(self) -> frozenset[Var]:  # type: ignore[override]
        """The variable itself. To store that would make a cycle for the garbage collector."""
        return frozenset((self,))


class Axis(Var):
    """An index variable that runs over [0, extent), like Halide's `Var` or `RVar`.

    The extent may be known only at run time.
    """

    __slots__ = ("extent",)
    extent: Extent

    def __new__(cls, extent: Extent, name: str = "i") -> Self:
        extent = extent.formula if isinstance(extent, SymbolicInteger) else extent
        largest = extent.bounds[1] if isinstance(extent, Expr) else extent
        node = super().__new__(cls, name, INDEX, (0, max(largest - 1, 0)))
        node.extent = extent
        return node


class Dimension(Var):
    """A symbolic size: an index that is constant within a kernel, but changes between calls.

    Tiles are sized for its size hint. The sizes of a chain's images have none, so that its kernels
    are the same for every size.
    """

    __slots__ = ("hint",)
    hint: int | None

    def __new__(cls, bounds: Bounds, hint: int | None, name: str = "dimension") -> Self:
        node = super().__new__(cls, name, INDEX, bounds)
        node.hint = hint
        return node


class LoopState(Var):
    """A value that a `WhileExpr` carries from one step to the next."""

    __slots__ = ()


class Linear(Expr):
    """An affine index, such as `4*i + j + 1`: `offset` plus the sum of `weights` times `args`.

    No argument is itself a sum. Make one with `index.weighted_sum`, which keeps the form canonical.
    """

    __slots__ = ("offset", "weights")
    weights: tuple[int, ...]
    offset: int

    def __new__(cls, terms: tuple[Expr, ...], weights: tuple[int, ...], offset: int) -> Self:
        key = "Linear", offset, *weights, *map(_serial_of, terms)
        node: Self | None = _find(key)
        return (
            cls._create(key, INDEX, terms, weights=weights, offset=offset) if node is None else node
        )

    def _infer_bounds(self) -> Bounds:
        low: float = self.offset
        high = low
        for term, weight in zip(self.args, self.weights, strict=True):
            low += weight * term.bounds[weight < 0]
            high += weight * term.bounds[weight > 0]
        return low, high


class Op(Expr):
    """One of the `operations`, such as "add" or "exp", applied lane by lane."""

    __slots__ = ("name",)
    name: str

    def __new__(cls, name: str, args: tuple[Expr, ...], dtype: DType) -> Self:
        key = name, dtype.name, *map(_serial_of, args)
        node: Self | None = _find(key)
        return cls._create(key, dtype, args, name=OPERATIONS[name].name) if node is None else node

    def _infer_bounds(self) -> Bounds | None:
        rule = OPERATIONS[self.name].bounds
        return rule(*[arg.bounds for arg in self.args]) if rule else None


class Cast(Expr):
    """A conversion. Integers wrap; a float is truncated, and must fit the integer type."""

    __slots__ = ()

    def __new__(cls, value: Expr, dtype: DType) -> Self:
        key = "Cast", dtype.name, value.serial
        node: Self | None = _find(key)
        return cls._create(key, dtype, (value,)) if node is None else node

    def _infer_bounds(self) -> Bounds:
        return self.args[0].bounds


class Load(Expr):
    """The element of `tensor` at `args`: one index per axis, or a single row-major offset.

    A `dtype` wider than the tensor's reads the elements from there on as one word.
    """

    __slots__ = ("tensor",)
    tensor: Tensor

    def __new__(cls, tensor: Tensor, indices: tuple[Expr, ...], dtype: DType) -> Self:
        # A live node holds its tensor, so no other tensor can have that `id`.
        key = cls.__name__, dtype.name, id(tensor), *map(_serial_of, indices)
        node: Self | None = _find(key)
        return cls._create(key, dtype, indices, tensor=tensor) if node is None else node

    def _infer_bounds(self) -> Bounds | None:
        return self.tensor.bounds if self.dtype is self.tensor.dtype else None


class LoopExpr(Expr):
    """An expression that takes a loop to evaluate, and binds that loop's variables."""

    __slots__ = ()


class Reduce(LoopExpr):
    """A reduction: `initial`, combined by `kind` with `term` at every point of `axes`.

    A dot product is `Reduce("add", (k,), a[k] * b[k], zero)`. Make one with `tensor.reduce`.
    """

    __slots__ = ("axes", "kind")
    kind: str
    axes: tuple[Axis, ...]

    def __new__(cls, kind: str, axes: tuple[Axis, ...], term: Expr, initial: Expr) -> Self:
        key = "Reduce", kind, term.serial, initial.serial, *map(_serial_of, axes)
        node: Self | None = _find(key)
        if node is None:
            node = cls._create(key, term.dtype, (term, initial), kind=kind, axes=axes)
        node.free = node.free.difference(axes)
        return node

    @property
    def term(self) -> Expr:
        return self.args[0]

    @property
    def initial(self) -> Expr:
        return self.args[1]

    def _infer_bounds(self) -> Bounds | None:
        if self.kind != "add":
            return None
        count: float = 1
        for axis in self.axes:
            count *= axis.bounds[1] + 1
        (low, high), (first_low, first_high) = self.term.bounds, self.initial.bounds
        # Wide enough for every partial sum, in any order.
        return first_low + count * min(low, 0), first_high + count * max(high, 0)


class WhileExpr(LoopExpr):
    """One result of a while loop, whose length depends on the data. See `tensor.while_loop`.

    state = initials
    while state[0]:
        state = steps
    return state[pick]
    """

    __slots__ = ("pick", "state")
    state: tuple[Var, ...]
    pick: int

    def __new__(cls, state: tuple[Var, ...], args: tuple[Expr, ...], pick: int) -> Self:
        key = "WhileExpr", pick, *map(_serial_of, (*state, *args))
        node: Self | None = _find(key)
        if node is None:
            node = cls._create(key, state[pick].dtype, args, state=state, pick=pick)
        node.free = node.free.difference(state)
        return node

    @property
    def initials(self) -> tuple[Expr, ...]:
        return self.args[: len(self.state)]

    @property
    def steps(self) -> tuple[Expr, ...]:
        return self.args[len(self.state) :]


class Ramp(Expr):
    """The lane numbers 0, 1, 2 and so on. Substituting it for an index vectorises an expression."""

    __slots__ = ()

    def __new__(cls, lanes: int) -> Self:
        key = "Ramp", lanes
        node: Self | None = _find(key)
        return cls._create(key, INDEX, (), lanes=lanes) if node is None else node

    def _infer_bounds(self) -> Bounds:
        return 0, self.lanes - 1


class Packed(Expr):
    """A vector in which each `count` lanes of another are one integer, the first lane lowest.

    Four lanes of bytes make one int32, and a vector of bools makes a bit mask.
    """

    __slots__ = ("count",)
    count: int

    def __new__(cls, vector: Expr, count: int, dtype: DType) -> Self:
        key = "Packed", dtype.name, count, vector.serial
        node: Self | None = _find(key)
        return (
            cls._create(key, dtype, (vector,), count=count, lanes=vector.lanes // count)
            if node is None
            else node
        )


class Shuffle(Expr):
    """A vector of the lanes numbered `picks`, from `args` laid end to end."""

    __slots__ = ("picks",)
    picks: tuple[int, ...]

    def __new__(cls, sources: tuple[Expr, ...], picks: tuple[int, ...]) -> Self:
        key = "Shuffle", picks, *map(_serial_of, sources)
        node: Self | None = _find(key)
        return (
            cls._create(key, sources[0].dtype, sources, picks=picks, lanes=len(picks))
            if node is None
            else node
        )

    def _infer_bounds(self) -> Bounds:
        return min(arg.bounds[0] for arg in self.args), max(arg.bounds[1] for arg in self.args)


class _ImportedOnUse:
    """A stand-in for a module that imports this one, until it is first used.

    After Ctrl-C within a cycle of imports, one module would keep the other's abandoned classes.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        module = globals()[self._name] = importlib.import_module(f"foveal.ir.{self._name}")
        return getattr(module, attribute)


if TYPE_CHECKING:
    from foveal.ir import arithmetic, printer
else:
    arithmetic, printer = _ImportedOnUse("arithmetic"), _ImportedOnUse("printer")
