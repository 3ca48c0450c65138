"""Chooses the LLVM instructions for each expression that does not touch memory."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence

from foveal.backends.cpu.isel.x86.in_lane_shuffles import REGISTER_BYTES
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.rewrites.float16 import FROM_HALF, TO_HALF
from foveal.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INDEX, INT16, INT32, UINT8, DType
from foveal.ir import intrinsics
from foveal.ir.arithmetic import cast, clamp, join_lanes, splat, split_lanes
from foveal.ir.borders import RARE_REMAINDER
from foveal.ir.expr import Cast, Const, Expr, Op, Packed, Ramp, Shuffle
from foveal.ir.intrinsics import DOT_S8_S8, DOT_S16_S16, DOT_U8_S8
from foveal.ir.operations import ANY, FLOAT, INTEGER, OPERATIONS, OTHER, Operation, declare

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

SATURATING = {
    name: declare(Operation(f"{name}.sat", (INTEGER, INTEGER), INTEGER)) for name in ("add", "sub")
}
"""The sum and the difference, clamped to their type, by the names of those that wrap."""

PERMUTE_BYTES = declare(Operation("permute_bytes", (INTEGER, INTEGER, UINT8), INTEGER))
"""Picks from two vectors of bytes, laid end to end, by the low bits of a third."""

PERMUTE_HALVES = declare(Operation("permute_halves", (INTEGER, UINT8), INTEGER))
"""Picks within each half of a vector of 32 bytes, by a second. A set top bit gives zero."""

PACK_HALVES = declare(
    Operation(
        "pack_halves", (INTEGER,), OTHER, constraint=lambda old, new: old.size == 2 * new.size
    )
)
"""Narrows signed lanes to half their size, saturating. It takes two registers at a time, and gives
the first halves of both, and then their second halves."""

MULTIPLY_BYTE_PAIRS = declare(Operation("multiply_byte_pairs", (INT32, INT32), INT32))
"""Multiplies the unsigned bytes of one word by the signed ones of another, and adds neighbouring
products into the word's two halves, saturating."""

OPAQUE = declare(Operation("opaque", (ANY,), ANY))
"""Its operand, of which neither the IR nor LLVM may know how it was computed."""

_ROUND_TO_INTEGER = declare(Operation("round_to_integer", (FLOAT,), INT32))
_UNLIKELY = '!{!"branch_weights", i32 1, i32 1000}'
_X86_MULTIPLY_ADD_WORDS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def _bits(dtype: DType, lanes: int) -> int:
    """An index is as wide as an address, but in a vector twice as many fit at half that."""
    if dtype is FLOAT16 or (dtype is INDEX and lanes > 1):
        return 32
    return 1 if dtype is BOOL else dtype.bits


@functools.cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    if dtype.is_float:
        element = "double" if dtype is FLOAT64 else "float"
    else:
        element = f"i{_bits(dtype, lanes)}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def suffix_of(dtype: DType, lanes: int) -> str:
    """How the name of an overloaded intrinsic says which type it is for."""
    element = f"{'f' if dtype.is_float else 'i'}{_bits(dtype, lanes)}"
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(constant: Const) -> str:
    if constant.dtype.is_float:
        return f"0x{struct.pack('>d', constant.value).hex()}"
    return str(constant.value)


def _lane_list(kind: str, numbers: Sequence[int]) -> str:
    return f"<{', '.join(f'{kind} {number}' for number in numbers)}>"


def _a_register_at_a_time(node: Op, lanes: int) -> Expr:
    operands = (split_lanes(splat(arg, node.lanes), lanes) for arg in node.args)
    return join_lanes([Op(node.name, args, node.dtype) for args in zip(*operands, strict=True)])


def _by_pairs_of_registers(pack: Op) -> Expr | None:
    if pack.lanes == 1:  # Its operand has turned out to be the same in every lane.
        return cast(clamp(pack.args[0], *pack.dtype.limits), pack.dtype)
    lanes = REGISTER_BYTES // pack.dtype.size
    return _a_register_at_a_time(pack, lanes) if pack.lanes > lanes else None


class Instructions:
    """`define` emits one instruction, and returns the name of its result."""

    def __init__(
        self, target: Target, define: Callable[[str], str], line: Callable[..., None]
    ) -> None:
        self._target, self._define, self._line = target, define, line
        self.declarations: dict[str, None] = {}

    def declared(self, name: str, result: str, arguments: Sequence[str]) -> str:
        """A call of an LLVM intrinsic. Each argument is a type, a space and a value."""
        types = [a[: a.index(">") + 1] if a.startswith("<") else a.split()[0] for a in arguments]
        self.declarations[f"declare {result} @llvm.{name}({', '.join(types)})"] = None
        return f"call {result} @llvm.{name}({', '.join(arguments)})"

    def intrinsic(self, name: str, result: str, arguments: Sequence[str]) -> str:
        return self._define(self.declared(name, result, arguments))

    def pause(self) -> str:
        """Eases a spinning core off the resources that it shares."""
        if self._target.is_x86:
            return self.declared("x86.sse2.pause", "void", [])
        return self.declared("aarch64.isb", "void", ["i32 15"])

    def lowered(self, node: Expr) -> Expr | None:
        if isinstance(node, Cast):
            (source,) = node.args
            rounds = isinstance(source, Op) and source.name == "round"
            if rounds and node.dtype is INT32:
                return self._rounded_to_integer(*source.args)
        if not isinstance(node, Op):
            return None
        if node.name == PACK_HALVES:
            return _by_pairs_of_registers(node)
        is_product = node.name in intrinsics.DOT_PRODUCTS or node.name == MULTIPLY_BYTE_PAIRS
        if is_product and node.lanes > self._target.lanes(INT32):
            return _a_register_at_a_time(node, self._target.lanes(INT32))
        if node.name in ("min", "max") and node.dtype.is_float and self._target.is_x86:
            return intrinsics.expand_extreme(node)
        expansion = OPERATIONS[node.name].expansion
        return expansion(node) if expansion and not self._has_instruction(node) else None

    def _rounded_to_integer(self, value: Expr) -> Expr | None:
        """In one instruction, which on Arm takes exactly one register of float32."""
        if self._target.is_x86:
            return Op(_ROUND_TO_INTEGER, (value,), INT32)
        step = self._target.lanes(FLOAT32)
        if value.dtype is not FLOAT32 or value.lanes % step:
            return None
        registers = split_lanes(value, step)
        return join_lanes([Op(_ROUND_TO_INTEGER, (each,), INT32) for each in registers])

    def _has_instruction(self, node: Op) -> bool:
        """Whether the target has something better than the operation's portable expansion."""
        if dot := intrinsics.DOT_PRODUCTS.get(node.name):
            fits = node.lanes in (4, 8, 16) and node.lanes <= self._target.lanes(INT32)
            return fits and dot in self._target.instructions.dot_products
        return node.name in (FROM_HALF, TO_HALF) and self._target.converts_float16

    def spell(self, node: Expr, operands: list[str]) -> str:
        match node:
            case Op():
                return self._operation(node, operands)
            case Const():
                return _literal(node)
            case Ramp():
                return _lane_list("i32", range(node.lanes))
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
        return self._define(f"{how} {before} {operand} to {after}")

    def _operation(self, node: Op, operands: list[str]) -> str:
        name, lanes, dtype = node.name, node.lanes, node.args[-1].dtype
        result, kind = type_of(node.dtype, lanes), type_of(dtype, lanes)
        typed = [
            f"{type_of(arg.dtype, lanes)} {operand}"
            for arg, operand in zip(node.args, operands, strict=True)
        ]
        suffix = suffix_of(dtype, lanes)
        if name == "select":
            return self._define(f"select {', '.join(typed)}")
        if name == OPAQUE:
            return self._define(f"freeze {typed[0]}")
        if name == "bitcast":
            return self._define(f"bitcast {typed[0]} to {result}")
        if name in (FROM_HALF, TO_HALF):
            halves = "half" if lanes == 1 else f"<{lanes} x half>"
            first, second = ("bitcast", "fpext") if name == FROM_HALF else ("fptrunc", "bitcast")
            between = self._define(f"{first} {typed[0]} to {halves}")
            return self._define(f"{second} {halves} {between} to {result}")
        if name == intrinsics.TRAILING_ZEROS:
            return self.intrinsic(f"cttz.{suffix}", result, [*typed, "i1 1"])
        if name == PERMUTE_BYTES:
            return self.intrinsic(
                "x86.avx512.vpermi2var.qi.512", result, [typed[i] for i in (0, 2, 1)]
            )
        if name == PERMUTE_HALVES:
            return self.intrinsic("x86.avx2.pshuf.b", result, typed)
        if name == MULTIPLY_BYTE_PAIRS:
            codes, sums = type_of(UINT8, 4 * lanes), type_of(INT16, 2 * lanes)
            pair = [f"{codes} {self._define(f'bitcast {word} to {codes}')}" for word in typed]
            products = self.intrinsic("x86.avx2.pmadd.ub.sw", sums, pair)
            return self._define(f"bitcast {sums} {products} to {result}")
        if name == PACK_HALVES:
            return self._pack_halves(node, *operands)
        if name == RARE_REMAINDER:
            return self._rare_remainder(node, *operands)
        if name == _ROUND_TO_INTEGER:
            rounding = "lrint" if self._target.is_x86 else "aarch64.neon.fcvtns"
            return self.intrinsic(f"{rounding}.{suffix_of(INT32, lanes)}.{suffix}", result, typed)
        if name in intrinsics.DOT_PRODUCTS:
            return self._dot_product(node, *typed)
        if dtype.is_float:
            if name in _FLOAT_INSTRUCTIONS:
                return self._define(f"{_FLOAT_INSTRUCTIONS[name]} {kind} {', '.join(operands)}")
            return self.intrinsic(f"{_FLOAT_INTRINSICS[name]}.{suffix}", result, typed)
        # Unsigned division is the cheaper, and natural numbers may use it whatever their type.
        is_natural = name in ("div", "rem") and all(arg.bounds[0] >= 0 for arg in node.args)
        signed = dtype.is_signed and not is_natural
        if name == "abs":
            return (
                self.intrinsic(f"abs.{suffix}", result, [*typed, "i1 0"]) if signed else operands[0]
            )
        if name in ("min", "max", *SATURATING.values()):
            chosen = self.intrinsic(f"{'s' if signed else 'u'}{name}.{suffix}", result, typed)
            # LLVM would otherwise take a clamped address apart, and clamp again in inner loops.
            is_address = dtype is INDEX and lanes == 1
            return self._define(f"freeze {result} {chosen}") if is_address else chosen
        instruction = (_SIGNED_INSTRUCTIONS if signed else _UNSIGNED_INSTRUCTIONS)[name]
        return self._define(f"{instruction} {kind} {', '.join(operands)}")

    def _packed(self, node: Packed, operand: str) -> str:
        (vector,) = node.args
        bits = _bits(vector.dtype, vector.lanes) * node.count
        exact = f"i{bits}" if node.lanes == 1 else f"<{node.lanes} x i{bits}>"
        packed = self._define(f"bitcast {type_of(vector.dtype, vector.lanes)} {operand} to {exact}")
        result = type_of(node.dtype, node.lanes)
        return packed if exact == result else self._define(f"zext {exact} {packed} to {result}")

    def _pack_halves(self, node: Op, operand: str) -> str:
        wide, lanes = node.args[0].dtype, node.lanes
        parts = range(lanes // 2), range(lanes // 2, lanes)
        picked = (self._pick(type_of(wide), lanes, operand, "poison", part) for part in parts)
        registers = [f"{type_of(wide, lanes // 2)} {each}" for each in picked]
        name = f"pack{'ss' if node.dtype.is_signed else 'us'}{'dw' if wide.size == 4 else 'wb'}"
        return self.intrinsic(f"x86.avx2.{name}", type_of(node.dtype, lanes), registers)

    def _rare_remainder(self, node: Op, dividend: str, divisor: str) -> str:
        """A branch, so that the division is not executed and then thrown away."""
        kind, lanes = type_of(INDEX, node.lanes), node.lanes
        large = self._define(f"icmp uge {kind} {dividend}, {divisor}")
        if lanes > 1:
            large = self.intrinsic(
                f"vector.reduce.or.v{lanes}i1", "i1", [f"<{lanes} x i1> {large}"]
            )
        name = large.removeprefix("%")
        self._line(
            f"br label %{name}.test",
            f"{name}.test:",
            f"br i1 {large}, label %{name}.divide, label %{name}.end, !prof {_UNLIKELY}",
            f"{name}.divide:",
        )
        divided = self._define(f"urem {kind} {dividend}, {divisor}")
        self._line(f"br label %{name}.end", f"{name}.end:")
        return self._define(f"phi {kind} [{dividend}, %{name}.test], [{divided}, %{name}.divide]")

    def _dot_product(self, node: Op, left: str, right: str, addend: str) -> str:
        dot, result = intrinsics.DOT_PRODUCTS[node.name], type_of(INT32, node.lanes)
        if dot is DOT_U8_S8:
            name = f"x86.avx512.vpdpbusd.{32 * node.lanes}"
            return self.intrinsic(name, result, [addend, left, right])
        narrow = type_of(dot.left, node.lanes * dot.width)
        pair = [f"{narrow} {self._define(f'bitcast {word} to {narrow}')}" for word in (left, right)]
        if dot is DOT_S8_S8 and "dotprod" in self._target.features:
            return self.intrinsic("aarch64.neon.sdot.v4i32.v16i8", result, [addend, *pair])
        if dot is DOT_S8_S8:
            return self._widening_dot_product(pair, addend)
        assert dot is DOT_S16_S16
        products = self.intrinsic(f"x86.{_X86_MULTIPLY_ADD_WORDS[node.lanes]}", result, pair)
        return self._define(f"add {addend}, {products}")

    def _widening_dot_product(self, pair: Sequence[str], addend: str) -> str:
        """`sdot` from two `smull` and two `sadalp`. No sum is kept in 16 bits, so none overflows.

        Each operand is first rearranged so that either half holds two bytes of every word.
        """
        picks = [4 * word + half + byte for half in (0, 2) for word in range(4) for byte in (0, 1)]
        order = f"<16 x i8> {_lane_list('i8', picks)}"
        # LLVM would split a plain shuffle into its halves, which takes twice the registers.
        both = [self.intrinsic("aarch64.neon.tbl1.v16i8", "<16 x i8>", [v, order]) for v in pair]
        for half in (range(8), range(8, 16)):
            halves = [f"<8 x i8> {self._pick('i8', 16, v, 'poison', half)}" for v in both]
            products = self.intrinsic("aarch64.neon.smull.v8i16", "<8 x i16>", halves)
            sums = self.intrinsic(
                "aarch64.neon.saddlp.v4i32.v8i16", "<4 x i32>", [f"<8 x i16> {products}"]
            )
            total = self._define(f"add {addend}, {sums}")
            addend = f"<4 x i32> {total}"
        return total

    def _shuffle(self, node: Shuffle, operands: list[str]) -> str:
        first, dtype = node.args[0], node.dtype
        element = type_of(dtype, max(first.lanes, node.lanes)).rstrip(">").split()[-1]
        if len(operands) == 1 and isinstance(first, Const):
            return f"splat ({element} {operands[0]})"
        width = first.lanes
        if width == 1 and dtype is BOOL and self._target.has_mask_registers:
            # LLVM would build the mask register a bit at a time.
            ones = self._define(f"sext i1 {operands[0]} to i{node.lanes}")
            return self._define(f"bitcast i{node.lanes} {ones} to {type_of(BOOL, node.lanes)}")
        if width == 1:
            if element != type_of(dtype):
                operands = [self._define(f"trunc i64 {each} to {element}") for each in operands]
            operands = [self._define(f"bitcast {element} {o} to <1 x {element}>") for o in operands]
        # LLVM shuffles two vectors at most, so more are first joined in pairs.
        while len(operands) > 2:
            pairs = zip(operands[::2], [*operands[1::2], "poison"], strict=False)
            operands = [self._pick(element, width, a, b, range(2 * width)) for a, b in pairs]
            width *= 2
        left, right = [*operands, "poison"][:2]
        picked = self._pick(element, width, left, right, node.picks)
        if node.lanes > 1:
            return picked
        lane = self._define(f"extractelement <1 x {element}> {picked}, i32 0")
        return lane if element == type_of(dtype) else self._define(f"sext {element} {lane} to i64")

    def _pick(self, element: str, width: int, left: str, right: str, picks: Sequence[int]) -> str:
        kind = f"<{width} x {element}>"
        mask = _lane_list("i32", picks) if any(picks) else "zeroinitializer"
        return self._define(
            f"shufflevector {kind} {left}, {kind} {right}, <{len(picks)} x i32> {mask}"
        )
