"""The IR verifier, which checks all that the code generators take for granted about a kernel.

With `FOVEAL_VERIFY_IR=1`, as in the tests, every kernel is verified before its code is generated.
"""

from __future__ import annotations

from collections.abc import Iterator

from foveal.core.dtypes import BOOL, INDEX, DType
from foveal.ir.effects import EFFECTS
from foveal.ir.expr import (
    Axis,
    Cast,
    Const,
    Expr,
    Linear,
    Load,
    LoopExpr,
    LoopState,
    Op,
    Packed,
    Shuffle,
    Var,
)
from foveal.ir.operations import OPERATIONS
from foveal.ir.stmt import (
    Allocate,
    Assign,
    Block,
    Call,
    For,
    If,
    Kernel,
    Let,
    Stmt,
    Store,
    While,
    statements,
)
from foveal.ir.tensor import ConstTensor, Tensor, WeightPlaceholder
from foveal.ir.traverse import postorder

_NOTHING: frozenset[Tensor] = frozenset()


class InvalidKernelError(AssertionError):
    """A kernel breaks a rule of the IR. That is a bug in the code that built it."""


def verify(kernel: Kernel) -> None:
    """Raises `InvalidKernelError` for the first rule that the kernel breaks."""
    _Verifier(kernel).block(kernel.body)
    for argument in kernel.scalars:
        if isinstance(argument, Axis | LoopState):
            raise InvalidKernelError(f"no loop binds the variable {argument.name!r}")
        _require_type(f"the argument {argument.name!r}", argument, INDEX, 1)


class _Verifier:
    """A walk over a kernel's statements in order, which knows what is in scope at each."""

    def __init__(self, kernel: Kernel) -> None:
        allocations = (each for each in statements(kernel.body) if isinstance(each, Allocate))
        self._allocated = frozenset(each.tensor for each in allocations)
        self._scratch_read: dict[Expr, frozenset[Tensor]] = {}
        """For each node that has been checked, the allocated tensors that it reads."""
        self._in_scope: set[Var | Tensor] = set(kernel.scalars)
        self._mutables: set[Var] = set()

    def block(self, block: Block, counter: Var | None = None) -> None:
        outer = self._in_scope, self._mutables
        self._in_scope, self._mutables = set(self._in_scope), set(self._mutables)
        if counter is not None:
            self._bind(counter)
        for statement in block:
            self._statement(statement)
        self._in_scope, self._mutables = outer

    def _statement(self, statement: Stmt) -> None:
        match statement:
            case For(counter, start, stop, body):
                _require_type("a loop's counter", counter, INDEX, 1)
                self._value("a loop's start", start, INDEX, 1)
                self._value("a loop's end", stop, INDEX, 1)
                self.block(body, counter)
            case While(condition, body):
                self._value("a loop's condition", condition, BOOL, 1)
                self.block(body)
            case If(condition, body, otherwise):
                self._value("a branch's condition", condition, BOOL, 1)
                self.block(body)
                self.block(otherwise)
            case Let(variable, value, mutable):
                self._value_of(variable, value)
                self._bind(variable)
                if mutable:
                    self._mutables.add(variable)
            case Assign(variable, value):
                if variable not in self._mutables:
                    raise InvalidKernelError(f"{variable.name!r} is no mutable variable in scope")
                self._value_of(variable, value)
            case Allocate(tensor):
                if not tensor.is_sized:
                    raise InvalidKernelError(f"the size of the scratch {tensor} is not known")
                self._in_scope.add(tensor)
            case Store(tensor, offset, value):
                self._require_writable(tensor)
                self._value("a store's offset", offset, INDEX, offset.lanes)
                lanes = 1 if value.lanes == 1 else offset.lanes
                self._value("a stored value", value, tensor.dtype, lanes)
            case Call():
                self._call(statement)

    def _call(self, call: Call) -> None:
        if call.effect not in EFFECTS:
            raise InvalidKernelError(f"the IR has no effect {call.effect!r}")
        for arg in call.args:
            self._expression(arg)
        operands = [arg.dtype for arg in call.args]
        result = None if call.result is None else call.result.dtype
        if not EFFECTS[call.effect].accepts(operands, result):
            raise InvalidKernelError(f"{call.effect!r} does not take {operands} and give {result}")
        if call.tensor is not None:
            self._require_writable(call.tensor)
            for operand in call.args[1:]:
                _require_type("an atomic's operand", operand, call.tensor.dtype, 1)
        if call.result is not None:
            self._bind(call.result)

    def _bind(self, variable: Var) -> None:
        """Brings a variable into scope. It may shadow nothing, as the emitter reuses values."""
        if variable in self._in_scope:
            raise InvalidKernelError(f"{variable.name!r} is bound again while it is in scope")
        self._in_scope.add(variable)

    def _require_writable(self, tensor: Tensor) -> None:
        if isinstance(tensor, ConstTensor | WeightPlaceholder):
            raise InvalidKernelError(f"the constant {tensor} is written")
        if tensor in self._allocated and tensor not in self._in_scope:
            raise InvalidKernelError(f"the scratch {tensor} is written out of its scope")

    def _value_of(self, variable: Var, value: Expr) -> None:
        self._value(f"the value of {variable.name!r}", value, variable.dtype, variable.lanes)

    def _value(self, role: str, value: Expr, dtype: DType, lanes: int) -> None:
        self._expression(value)
        _require_type(role, value, dtype, lanes)

    def _expression(self, root: Expr) -> None:
        checked = self._scratch_read
        for node in postorder([root], lambda node: () if node in checked else node.args):
            if node in checked:
                continue
            if fault := next(_faults_of(node), None):
                raise InvalidKernelError(f"{fault}, in {node!r:.400}")
            own = self._allocated & {node.tensor} if isinstance(node, Load) else _NOTHING
            checked[node] = own.union(*map(checked.__getitem__, node.args))
        for variable in root.free - self._in_scope:
            raise InvalidKernelError(
                f"{variable.name!r} is used out of its scope, in {root!r:.400}"
            )
        for tensor in checked[root] - self._in_scope:
            raise InvalidKernelError(f"the scratch {tensor} is read out of its scope")


def _type_name(dtype: DType, lanes: int) -> str:
    return dtype.name if lanes == 1 else f"{dtype}x{lanes}"


def _require_type(role: str, value: Expr, dtype: DType, lanes: int) -> None:
    if value.dtype is not dtype or value.lanes != lanes:
        found, wanted = _type_name(value.dtype, value.lanes), _type_name(dtype, lanes)
        raise InvalidKernelError(f"{role} is {found}, not {wanted}: {value!r:.400}")


def _faults_of(node: Expr) -> Iterator[str]:
    """The rules that one node breaks, whatever its operands are made of."""
    operands = [arg.dtype for arg in node.args]
    if isinstance(node, Op | Linear | Cast) and {arg.lanes for arg in node.args} - {1, node.lanes}:
        yield f"operands have {[arg.lanes for arg in node.args]} lanes"
    match node:
        case Op() if not (row := OPERATIONS[node.name]).accepts(operands, node.dtype):
            yield f"{row.signature} does not take {operands} and give {node.dtype}"
        case Linear() if set(operands) != {INDEX}:
            yield f"an index is a sum of {operands}"
        case Const() if not (node.dtype.is_float or node.dtype.holds(node.value, node.value)):
            yield f"a constant does not fit {node.dtype}"
        case Load() if operands != [INDEX]:
            yield f"a load is at {operands}, not at one offset"
        case Load() if node.dtype is not node.tensor.dtype and (
            node.dtype.size <= node.tensor.dtype.size
        ):
            yield f"{node.tensor.dtype} is loaded as {node.dtype}, which is no wider word"
        case Shuffle() if len({(arg.dtype, arg.lanes) for arg in node.args}) > 1:
            yield "a shuffle's sources differ in type or lanes"
        case Shuffle() if not set(node.picks) <= set(range(sum(a.lanes for a in node.args))):
            yield "a shuffle picks a lane that its sources lack"
        case Packed() if node.args[0].lanes % node.count:
            yield f"{node.args[0].lanes} lanes are packed in runs of {node.count}"
        case Packed() if node.count * _bits_of_a_lane(operands[0]) > node.dtype.bits:
            yield f"{node.count} lanes of {operands[0]} do not fit {node.dtype}"
        case LoopExpr():
            yield f"a {type(node).__name__} has not been lowered to a loop"


def _bits_of_a_lane(dtype: DType) -> int:
    return 1 if dtype is BOOL else dtype.bits
