"""Renders the expressions that touch no memory as LLVM instructions, for any processor."""

from __future__ import annotations

import functools
import struct
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

from foveal.backends.lowering.rewrites.float16 import FROM_HALF, TO_HALF
from foveal.core.dtypes import BOOL, FLOAT16, FLOAT64, INDEX, INT32, DType
from foveal.ir.arithmetic import cast
from foveal.ir.borders import RARE_REMAINDER
from foveal.ir.expr import Cast, Const, Expr, Op, Packed, Ramp, Shuffle
from foveal.ir.intrinsics import TRAILING_ZEROS, expand
from foveal.ir.operations import ANY, Operation, declare

Function = TypeVar("Function")

Renderer: TypeAlias = Callable[[Any, Op, list[str]], str]
"""A function that emits an operation through some `Instructions`, and returns its result's name.

It is also given the operands' names. Each operand has as many lanes as the operation.
"""

Legalizer: TypeAlias = Callable[[Any, Op], Expr | None]
"""A function that restates an operation which cannot be rendered as it is, or returns `None`."""

OPAQUE = declare(Operation("opaque", (ANY,), ANY, bounds=lambda own: own))
"""The identity, behind which neither the IR nor LLVM may see how its operand was computed."""

_FLOAT_INSTRUCTIONS = {
    "add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "rem": "frem", "neg": "fneg",
    "lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une",
}  # fmt: skip
_FLOAT_INTRINSICS = {
    "abs": "fabs", "round": "rint", "fma": "fmuladd", "min": "minimum", "max": "maximum",
    **{name: name for name in ("sqrt", "floor", "pow", "exp", "log", "tanh")},
}  # fmt: skip
_SIGNLESS_INSTRUCTIONS = {
    "eq": "icmp eq", "ne": "icmp ne",
    **{name: name for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
}  # fmt: skip
_SIGNED_INSTRUCTIONS = {
    **_SIGNLESS_INSTRUCTIONS,
    "div": "sdiv", "rem": "srem", "shr": "ashr", "lt": "icmp slt", "le": "icmp sle",
}  # fmt: skip
_UNSIGNED_INSTRUCTIONS = {
    **_SIGNLESS_INSTRUCTIONS,
    "div": "udiv", "rem": "urem", "shr": "lshr", "lt": "icmp ult", "le": "icmp ule",
}  # fmt: skip

_UNLIKELY = '!{!"branch_weights", i32 1, i32 1000}'


def _bits(dtype: DType, lanes: int) -> int:
    """The width of a lane in a register. An index has 64 bits alone, and 32 in a vector."""
    if dtype is FLOAT16 or (dtype is INDEX and lanes > 1):
        return 32
    return 1 if dtype is BOOL else dtype.bits


@functools.cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    """The LLVM type of a value in registers, where a float16 is held as a float32."""
    if dtype.is_float:
        element = "double" if dtype is FLOAT64 else "float"
    else:
        element = f"i{_bits(dtype, lanes)}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def suffix_of(dtype: DType, lanes: int) -> str:
    """The part of an overloaded intrinsic's name that gives its type, such as `v8f32`."""
    element = f"{'f' if dtype.is_float else 'i'}{_bits(dtype, lanes)}"
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(constant: Const) -> str:
    if constant.dtype.is_float:
        return f"0x{struct.pack('>d', constant.value).hex()}"
    return str(constant.value)


def lane_list(kind: str, numbers: Sequence[int]) -> str:
    """A constant vector of these numbers, whose LLVM type is `kind`."""
    return f"<{', '.join(f'{kind} {number}' for number in numbers)}>"


def typed(node: Op, operands: Sequence[str]) -> list[str]:
    """Each operand's name after its type, as the arguments of a call are written."""
    return [
        f"{type_of(arg.dtype, node.lanes)} {operand}"
        for arg, operand in zip(node.args, operands, strict=True)
    ]


class Instructions:
    """The writer of one function's instructions, with two tables keyed by an operation's name.

    An operation goes first to its legalizer, if it has one, and then to its renderer. One that has
    neither is expanded if it can be, and is otherwise `arithmetic`. A subclass for a processor
    starts its own tables with `new_child()`, and adds rows with `renders` and `legalizes`.
    """

    renderers: ClassVar[ChainMap[str, Renderer]] = ChainMap()
    legalizers: ClassVar[ChainMap[str, Legalizer]] = ChainMap()

    has_mask_registers = False

    def __init__(self, define: Callable[[str], str], line: Callable[..., None]) -> None:
        """`define` emits an instruction and returns its result's name; `line` emits plain lines."""
        self.define, self.line = define, line
        self.declarations: dict[str, None] = {}
        # Plain dictionaries, since they are asked about every node.
        self.renderer_of, self._legalizer_of = dict(self.renderers), dict(self.legalizers)

    @classmethod
    def renders(cls, *names: str) -> Callable[[Renderer], Renderer]:
        """A decorator that makes a function the renderer of these operations."""
        return lambda function: _entered(cls.renderers, names, function)

    @classmethod
    def legalizes(cls, *names: str) -> Callable[[Legalizer], Legalizer]:
        """A decorator that makes a function the legalizer of these operations."""
        return lambda function: _entered(cls.legalizers, names, function)

    def call_of(self, name: str, result: str, arguments: Sequence[str]) -> str:
        """The text of a call of an intrinsic, which is declared. Each argument has its type."""
        types = [a[: a.index(">") + 1] if a.startswith("<") else a.split()[0] for a in arguments]
        self.declarations[f"declare {result} @llvm.{name}({', '.join(types)})"] = None
        return f"call {result} @llvm.{name}({', '.join(arguments)})"

    def intrinsic(self, name: str, result: str, arguments: Sequence[str]) -> str:
        """Emits a call of `llvm.<name>`, and returns the name of its result."""
        return self.define(self.call_of(name, result, arguments))

    def lowered(self, node: Expr) -> Expr | None:
        """The node in terms that can be rendered, or `None` if it can be as it is."""
        if not isinstance(node, Op):
            return None
        if legalize := self._legalizer_of.get(node.name):
            return legalize(self, node)
        return None if node.name in self.renderer_of else expand(node)

    def arithmetic(self, node: Op, operands: list[str]) -> str:
        """The renderer of the basic operations, each of which is an instruction or an intrinsic."""
        name, lanes, dtype = node.name, node.lanes, node.args[-1].dtype
        kind, suffix = type_of(dtype, lanes), suffix_of(dtype, lanes)
        if dtype.is_float:
            if name in _FLOAT_INSTRUCTIONS:
                return self.define(f"{_FLOAT_INSTRUCTIONS[name]} {kind} {', '.join(operands)}")
            arguments = [f"{kind} {operand}" for operand in operands]
            return self.intrinsic(f"{_FLOAT_INTRINSICS[name]}.{suffix}", kind, arguments)
        # Unsigned division is the cheaper, and natural numbers may use it whatever their type.
        is_natural = name in ("div", "rem") and all(arg.bounds[0] >= 0 for arg in node.args)
        signed = dtype.is_signed and not is_natural
        if name == "abs":
            arguments = [f"{kind} {operands[0]}", "i1 0"]
            return self.intrinsic(f"abs.{suffix}", kind, arguments) if signed else operands[0]
        if name in ("min", "max"):
            arguments = [f"{kind} {operand}" for operand in operands]
            chosen = self.intrinsic(f"{'s' if signed else 'u'}{name}.{suffix}", kind, arguments)
            # LLVM would otherwise take a clamped address apart, and clamp again in inner loops.
            is_address = dtype is INDEX and lanes == 1
            return self.define(f"freeze {kind} {chosen}") if is_address else chosen
        instruction = (_SIGNED_INSTRUCTIONS if signed else _UNSIGNED_INSTRUCTIONS)[name]
        return self.define(f"{instruction} {kind} {', '.join(operands)}")

    def other_than_operation(self, node: Expr, operands: list[str]) -> str:
        """Renders a constant, a conversion or a rearrangement of lanes."""
        match node:
            case Const():
                return _literal(node)
            case Ramp():
                return lane_list("i32", range(node.lanes))
            case Shuffle():
                return self._shuffle(node, operands)
            case Packed():
                return self._packed(node, operands[0])
        assert isinstance(node, Cast)
        return self._cast(node, operands[0])

    def _cast(self, node: Cast, operand: str) -> str:
        source, target = node.args[0].dtype, node.dtype
        before, after = type_of(source, node.lanes), type_of(target, node.lanes)
        if before == after:
            return operand
        if source.is_float and target.is_float:
            how = "fpext" if target.bits > source.bits else "fptrunc"
        elif source.is_float:
            how = "fptosi" if target.is_signed else "fptoui"
        elif target.is_float:
            how = "sitofp" if source.is_signed else "uitofp"
        elif _bits(target, node.lanes) < _bits(source, node.lanes):
            how = "trunc"
        else:
            how = "sext" if source.is_signed else "zext"
        return self.define(f"{how} {before} {operand} to {after}")

    def _packed(self, node: Packed, operand: str) -> str:
        (vector,) = node.args
        bits = _bits(vector.dtype, vector.lanes) * node.count
        exact = f"i{bits}" if node.lanes == 1 else f"<{node.lanes} x i{bits}>"
        packed = self.define(f"bitcast {type_of(vector.dtype, vector.lanes)} {operand} to {exact}")
        result = type_of(node.dtype, node.lanes)
        return packed if exact == result else self.define(f"zext {exact} {packed} to {result}")

    def _shuffle(self, node: Shuffle, operands: list[str]) -> str:
        first, dtype = node.args[0], node.dtype
        element = type_of(dtype, max(first.lanes, node.lanes)).rstrip(">").split()[-1]
        if len(operands) == 1 and isinstance(first, Const):
            return f"splat ({element} {operands[0]})"
        width = first.lanes
        if width == 1 and dtype is BOOL and self.has_mask_registers:
            # LLVM would build the mask register a bit at a time.
            ones = self.define(f"sext i1 {operands[0]} to i{node.lanes}")
            return self.define(f"bitcast i{node.lanes} {ones} to {type_of(BOOL, node.lanes)}")
        if width == 1:
            if element != type_of(dtype):
                operands = [self.define(f"trunc i64 {each} to {element}") for each in operands]
            operands = [self.define(f"bitcast {element} {o} to <1 x {element}>") for o in operands]
        # LLVM shuffles two vectors at most, so more are first joined in pairs.
        while len(operands) > 2:
            pairs = zip(operands[::2], [*operands[1::2], "poison"], strict=False)
            operands = [self.pick(element, width, a, b, range(2 * width)) for a, b in pairs]
            width *= 2
        left, right = [*operands, "poison"][:2]
        picked = self.pick(element, width, left, right, node.picks)
        if node.lanes > 1:
            return picked
        lane = self.define(f"extractelement <1 x {element}> {picked}, i32 0")
        return lane if element == type_of(dtype) else self.define(f"sext {element} {lane} to i64")

    def pick(self, element: str, width: int, left: str, right: str, picks: Sequence[int]) -> str:
        """Emits a shuffle of two vectors, each of `width` lanes of the LLVM type `element`."""
        kind = f"<{width} x {element}>"
        mask = lane_list("i32", picks) if any(picks) else "zeroinitializer"
        return self.define(
            f"shufflevector {kind} {left}, {kind} {right}, <{len(picks)} x i32> {mask}"
        )


def _entered(table: ChainMap[str, Function], names: Sequence[str], function: Function) -> Function:
    table.update(dict.fromkeys(names, function))
    return function


@Instructions.legalizes("div", "rem")
def _divide_as_floats(out: Instructions, node: Op) -> Expr | None:
    """No processor divides vectors of integers, but a float64 quotient truncates to theirs."""
    dividend, divisor = node.args
    is_narrow = node.dtype.is_integer and node.dtype is not INDEX and node.dtype.bits <= INT32.bits
    if not is_narrow or node.lanes == 1 or isinstance(divisor, Const):
        return None
    quotient = cast(cast(dividend, FLOAT64) / cast(divisor, FLOAT64), node.dtype)
    return quotient if node.name == "div" else dividend - quotient * divisor


@Instructions.renders("select")
def _select(out: Instructions, node: Op, operands: list[str]) -> str:
    return out.define(f"select {', '.join(typed(node, operands))}")


@Instructions.renders(OPAQUE)
def _freeze(out: Instructions, node: Op, operands: list[str]) -> str:
    return out.define(f"freeze {type_of(node.dtype, node.lanes)} {operands[0]}")


@Instructions.renders("bitcast")
def _bitcast(out: Instructions, node: Op, operands: list[str]) -> str:
    return out.define(f"bitcast {typed(node, operands)[0]} to {type_of(node.dtype, node.lanes)}")


@Instructions.renders(FROM_HALF, TO_HALF)
def _convert_half(out: Instructions, node: Op, operands: list[str]) -> str:
    halves = "half" if node.lanes == 1 else f"<{node.lanes} x half>"
    first, second = ("bitcast", "fpext") if node.name == FROM_HALF else ("fptrunc", "bitcast")
    between = out.define(f"{first} {typed(node, operands)[0]} to {halves}")
    return out.define(f"{second} {halves} {between} to {type_of(node.dtype, node.lanes)}")


@Instructions.renders(TRAILING_ZEROS)
def _trailing_zeros(out: Instructions, node: Op, operands: list[str]) -> str:
    name, result = f"cttz.{suffix_of(node.dtype, node.lanes)}", type_of(node.dtype, node.lanes)
    return out.intrinsic(name, result, [*typed(node, operands), "i1 1"])


@Instructions.renders(RARE_REMAINDER)
def _rare_remainder(out: Instructions, node: Op, operands: list[str]) -> str:
    """Branches around the division, so that it is not executed and then thrown away."""
    dividend, divisor = operands
    kind, lanes = type_of(INDEX, node.lanes), node.lanes
    large = out.define(f"icmp uge {kind} {dividend}, {divisor}")
    if lanes > 1:
        large = out.intrinsic(f"vector.reduce.or.v{lanes}i1", "i1", [f"<{lanes} x i1> {large}"])
    name = large.removeprefix("%")
    out.line(
        f"br label %{name}.test",
        f"{name}.test:",
        f"br i1 {large}, label %{name}.divide, label %{name}.end, !prof {_UNLIKELY}",
        f"{name}.divide:",
    )
    divided = out.define(f"urem {kind} {dividend}, {divisor}")
    out.line(f"br label %{name}.end", f"{name}.end:")
    return out.define(f"phi {kind} [{dividend}, %{name}.test], [{divided}, %{name}.divide]")
