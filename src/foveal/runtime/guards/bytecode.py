"""Finds the paths by which a code object reaches outside itself, such as `config.sizes[0]`.

It follows the interpreter's stack through the few instructions that build a path or hand one on.
Any other instruction counts as reading everything on the stack. So an instruction that a later
Python adds costs precision, and never a guard.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Hashable
from enum import Enum, auto
from types import CodeType
from typing import NamedTuple


class NameScope(Enum):
    """Where the name that a path starts from is looked up."""

    GLOBAL = auto()
    CELL = auto()
    LOCAL = auto()
    IMPORT = auto()
    """The name is that of a module, with a dot before it for each level of a relative import."""
    UNKNOWN = auto()
    """The path starts from something computed, such as the result of a call."""


class PathStep(NamedTuple):
    """One attribute or item that a path takes."""

    key: Hashable
    is_attribute: bool = True


class AccessPath(NamedTuple):
    """A name, and the attributes and items that code takes from it in turn."""

    scope: NameScope
    name: str = ""
    steps: tuple[PathStep, ...] = ()

    def then(self, step: PathStep) -> AccessPath:
        return self._replace(steps=(*self.steps, step))


class Use(Enum):
    """What code does with the value at the end of a path."""

    READ = auto()
    """Anything may be done with the value, or it is replaced."""
    PASSED = auto()
    """It is an operand of one call or operator, which runs at most once in each frame."""
    CALLED = auto()
    """It is the callee of one call."""
    TESTED = auto()
    """Only what it is matters, as in `is None`. Nothing within it is read."""


class PathAccess(NamedTuple):
    """One use of a path by a code object."""

    path: AccessPath
    use: Use
    site: range = range(0)
    """The offsets of the instruction to which it is passed, or which calls it."""


class _Literal(NamedTuple):
    """A constant on the interpreter's stack."""

    value: object


COMPARISON = "=="
"""Stands for the attributes that a native class reads to compare its instances."""

_COMPUTED = AccessPath(NameScope.UNKNOWN)

_NO_EFFECT = {"EXTENDED_ARG", "KW_NAMES", "NOP", "PRECALL", "RESUME"}
_LOCAL_LOADS = {
    "LOAD_FAST",
    "LOAD_FAST_BORROW",
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    "LOAD_FAST_CHECK",
    "LOAD_FAST_LOAD_FAST",
}
_PROBES = (AccessPath(NameScope.GLOBAL, "getattr"), AccessPath(NameScope.GLOBAL, "hasattr"))
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


@functools.lru_cache(maxsize=1024)
def accesses_of(code: CodeType) -> tuple[PathAccess, ...] | None:
    """The accesses of a code object, on all its branches.

    It is `None` if the code reads attributes that it does not name, as a class pattern does.
    """
    instructions = list(dis.get_instructions(code))
    if any(each.opname == "MATCH_CLASS" for each in instructions):
        return None
    loops = [
        range(each.argval, each.offset)
        for each in instructions
        if each.opcode in _JUMPS and each.argval < each.offset
    ]
    stack = _Stack()
    ends = [*(each.offset for each in instructions[1:]), len(code.co_code)]
    for instruction, end in zip(instructions, ends, strict=True):
        if instruction.is_jump_target:
            stack.flush()
        is_repeated = any(instruction.offset in loop for loop in loops)
        stack.execute(instruction, range(instruction.offset, end), is_repeated=is_repeated)
    stack.flush()
    return tuple(stack.accesses)


class _Stack:
    """The top of the interpreter's stack. Whatever lies below it has been counted as read."""

    def __init__(self) -> None:
        self.accesses: list[PathAccess] = []
        self._entries: list[AccessPath | _Literal] = []

    def execute(self, instruction: dis.Instruction, site: range, *, is_repeated: bool) -> None:
        """Applies one instruction, which spans `site` and may be inside a loop."""
        once = range(0) if is_repeated else site
        name, argument, count = instruction.opname, instruction.argval, instruction.arg or 0
        if name == "CONTAINS_OP" or (name == "COMPARE_OP" and argument in ("==", "!=")):
            self._note(_COMPUTED.then(PathStep(COMPARISON)), Use.READ)
        match name:
            case _ if name in _NO_EFFECT:
                pass
            case _ if name in _LOCAL_LOADS:
                self._entries += [AccessPath(NameScope.LOCAL, each) for each in _names(argument)]
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                self._entries.append(_Literal(argument))
            case "PUSH_NULL":
                self._entries.append(_COMPUTED)
            case "LOAD_DEREF":
                self._entries.append(AccessPath(NameScope.CELL, argument))
            case "LOAD_GLOBAL":
                self._push(AccessPath(NameScope.GLOBAL, argument), _effect(instruction))
            case "LOAD_ATTR" | "LOAD_METHOD":
                self._push(self._pop_path().then(PathStep(argument)), _effect(instruction) + 1)
            case "STORE_ATTR":
                self._note(self._pop_path().then(PathStep(argument)), Use.READ)
                self.flush()
            case "STORE_GLOBAL" | "STORE_DEREF":
                scope = NameScope.GLOBAL if name == "STORE_GLOBAL" else NameScope.CELL
                self._note(AccessPath(scope, argument), Use.READ)
                self.flush()
            case "BINARY_SUBSCR" | "BINARY_OP" if instruction.argrepr in ("", "[]"):
                self._subscript()
            case "BINARY_OP" | "COMPARE_OP":
                self._consume(self._pop(2), once)
            case "CALL" | "CALL_KW":
                self._call(self._pop(count + 2 + (name == "CALL_KW")), site, once)
            case "BUILD_LIST" | "BUILD_TUPLE" | "BUILD_SLICE":
                self._consume(self._pop(count), range(0))
            case "LIST_EXTEND" if count == 1:
                self._consume(self._pop(2), range(0))
            case "IMPORT_NAME":
                level = self._pop(2)[0]
                assert isinstance(level, _Literal) and isinstance(level.value, int)
                self._note(AccessPath(NameScope.IMPORT, "." * level.value + argument), Use.READ)
                self.flush()
            case _ if name.startswith("POP_JUMP") and name.endswith("NONE"):
                self._note(self._pop_path(), Use.TESTED)
                self.flush()
            case _:
                self.flush()
                self._note_names(instruction)

    def flush(self) -> None:
        """Empties the stack, and counts every path on it as read."""
        while self._entries:
            self._note(self._pop_path(), Use.READ)

    def _note_names(self, instruction: dis.Instruction) -> None:
        """Counts each name in an instruction as read, in whichever way it might be meant."""
        opcode, paths = instruction.opcode, []
        if opcode in dis.hasname:
            paths = [AccessPath(NameScope.GLOBAL, instruction.argval)]
            paths.append(_COMPUTED.then(PathStep(instruction.argval)))
        elif "DEREF" in instruction.opname:
            paths = [AccessPath(NameScope.CELL, instruction.argval)]
        elif opcode in dis.haslocal and "LOAD" in instruction.opname:
            paths = [AccessPath(NameScope.LOCAL, each) for each in _names(instruction.argval)]
        for path in paths:
            self._note(path, Use.READ)

    def _subscript(self) -> None:
        match self._pop(2):
            case [AccessPath() as whole, _Literal(int() | str() as key)]:
                self._entries.append(whole.then(PathStep(key, is_attribute=False)))
            case operands:
                self._consume(operands, range(0))

    def _call(self, operands: list[AccessPath | _Literal], site: range, once: range) -> None:
        """Notes a call. The callee has the first two slots, in an order that varies by version."""
        callee, spare = operands[:2] if operands[1] == _COMPUTED else (operands[1], operands[0])
        self._note(spare, Use.READ)
        match operands[2:]:
            case [AccessPath() as owner, _Literal(str() as name), *rest] if callee in _PROBES:
                self._note(owner.then(PathStep(name)), Use.READ)
                self._note(callee, Use.TESTED)
                self._consume(rest, range(0))
            case arguments:
                self._note(callee, Use.CALLED if spare == _COMPUTED else Use.READ, site)
                self._consume(arguments, once)

    def _consume(self, operands: list[AccessPath | _Literal], site: range) -> None:
        """Replaces operands with a computed value. They are passed at `site`, or else read."""
        for operand in operands:
            self._note(operand, Use.PASSED if site else Use.READ, site)
        self._entries.append(_COMPUTED)

    def _note(self, path: AccessPath | _Literal, use: Use, site: range = range(0)) -> None:
        if isinstance(path, AccessPath) and path != _COMPUTED:
            self.accesses.append(PathAccess(path, use, site))

    def _push(self, path: AccessPath, slots: int) -> None:
        """Pushes a path that takes so many slots. It goes on top, since attributes may follow."""
        self._entries += [*[_COMPUTED] * (slots - 1), path]

    def _pop(self, count: int) -> list[AccessPath | _Literal]:
        return [self._entries.pop() if self._entries else _COMPUTED for _ in range(count)][::-1]

    def _pop_path(self) -> AccessPath:
        (top,) = self._pop(1)
        return top if isinstance(top, AccessPath) else _COMPUTED


def _effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg)


def _names(argument: str | tuple[str, ...]) -> tuple[str, ...]:
    return (argument,) if isinstance(argument, str) else argument
