"""The native side of `InlineCache`, written in the IR."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from foveal.backends.cpu.routines.shim import ObjectBuilder
from foveal.backends.cpu.runner.inline_cache import (
    FUNCTIONS,
    NEW_ARRAY,
    NO_FORM,
    OBJECTS,
    CachedCall,
    CallPlan,
    PlannedArray,
)
from foveal.backends.llvm.routine_builder import PARAMETERS
from foveal.core.abi import (
    BYTES_CONTENTS,
    HEADER_BYTES,
    RANK_MASK,
    WORD,
    ArrayField,
    ArrayFlag,
    ObjectField,
)
from foveal.ir.arithmetic import equal, not_equal
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.stmt import Kernel

_MOST_AXES = 4
_WORDS_OF_A_VALUE = 2 + _MOST_AXES

_FLAGS = ArrayFlag.CONTIGUOUS | ArrayFlag.ALIGNED | ArrayFlag.WRITEABLE


class _Python(ObjectBuilder):
    """A builder of code that holds the interpreter's lock, and calls its C interface."""

    def __init__(self, state: Expr) -> None:
        super().__init__()
        self._table, self.records = self.data_of(self.item(state, 0)), self.item(state, 1)
        self._owned: list[Expr] = []

    def object(self, known: object) -> Expr:
        """The address of one of `OBJECTS`."""
        return self.read(self._table, len(FUNCTIONS) + 1 + OBJECTS.index(known))

    def is_a(self, value: Expr, kind: type) -> Expr:
        return equal(self.read(value + HEADER_BYTES, ObjectField.TYPE), self.object(kind))

    def do(self, function: str, *arguments: Extent) -> Expr:
        """Calls one of `FUNCTIONS`, or `NEW_ARRAY`, and returns its result."""
        address = self.read(self._table, (*FUNCTIONS, NEW_ARRAY).index(function))
        return self.query(Var("result"), "invoke", address, *arguments)

    def held(self, value: Expr) -> Expr:
        """The object, with a new reference to it."""
        self.do("Py_IncRef", value)
        return value

    def make(self, function: str, *arguments: Extent) -> Expr:
        """Calls a function that returns an object, and leaves with its exception if it fails."""
        with self.if_(equal(made := self.do(function, *arguments), 0)):
            self.leave(0)
        return made

    @contextmanager
    def owning(self, reference: Expr) -> Iterator[Expr]:
        """A context that releases the reference at its end, or at any `leave` within it."""
        self._owned.append(reference)
        yield reference
        self.do("Py_DecRef", self._owned.pop())

    def leave(self, result: Extent) -> None:
        """Returns from the routine, after releasing every reference that it owns."""
        for reference in reversed(self._owned):
            self.do("Py_DecRef", reference)
        self.call("return", result)

    def decline(self) -> None:
        """Returns `NO_FORM`, which leaves the call to Python."""
        self.leave(self.held(self.object(NO_FORM)))


def cached_call() -> Kernel:
    """The routine behind `InlineCache.run`: a function of the C interface, with one argument."""
    state, values = PARAMETERS[:2]
    code = _Python(state)
    size = code.length(values) * _WORDS_OF_A_VALUE * WORD
    with code.owning(code.make("PyBytes_FromStringAndSize", 0, size)) as form:
        with code.loop(0, code.length(values)) as number:
            start = form + BYTES_CONTENTS + number * _WORDS_OF_A_VALUE * WORD
            _describe(code, code.item(values, number), start)
        record = code.do("PyDict_GetItem", code.records, form)
        with code.if_(equal(record, 0)):
            code.leave(code.held(form))
        with code.if_(equal(record, code.object(NO_FORM))):
            code.decline()
        with code.owning(code.held(record)):
            _leave_unless_guarded(code, record, form)
            _call_again(code, record, values)
    return code.finish()


def _leave_unless_guarded(code: _Python, record: Expr, form: Expr) -> None:
    """Returns the form if the record's guard fails, so that the new state is remembered instead."""
    guard = code.item(record, CachedCall._fields.index("guard"))
    with code.if_(not_equal(guard, code.object(None))):
        verdict = code.make("PyObject_CallNoArgs", guard)
        code.do("Py_DecRef", verdict)
        with code.if_(not_equal(verdict, code.object(True))):
            code.leave(code.held(form))


def _describe(code: _Python, value: Expr, words: Expr) -> None:
    """Writes a value's part of the form: a number's bits, or a string's or `None`'s address."""
    for word in range(_WORDS_OF_A_VALUE):
        code.write(words, word, 0)
    code.write(words, 0, code.read(value + HEADER_BYTES, ObjectField.TYPE))
    with code.if_(code.is_a(value, np.ndarray)):
        _describe_array(code, value, words)
    with code.else_():
        is_float, is_int = code.is_a(value, float), code.is_a(value, int)
        is_named = code.is_a(value, str) | code.is_a(value, bool) | equal(value, code.object(None))
        code.write(words, 1, value)
        with code.if_(is_float):
            code.write(words, 1, code.read_bits(value + HEADER_BYTES, ObjectField.FLOAT_VALUE))
        with code.if_(is_int):
            code.write(words, 1, code.do("PyLong_AsLongLongAndOverflow", value, words + 2 * WORD))
        with code.if_(~(is_float | is_int | is_named) | not_equal(code.read(words, 2), 0)):
            code.decline()


def _describe_array(code: _Python, array: Expr, words: Expr) -> None:
    rank = code.read_bits(array + HEADER_BYTES, ArrayField.RANK, 0, RANK_MASK)
    flags = code.read_bits(array + HEADER_BYTES, ArrayField.FLAGS, 0, _FLAGS)
    with code.if_(rank > _MOST_AXES):
        code.decline()
    code.write(words, 0, code.field(array, ArrayField.DTYPE))
    code.write(words, 1, flags * (RANK_MASK + 1) + rank)
    with code.loop(0, rank) as axis:
        code.write(words, 2 + axis, code.read(code.field(array, ArrayField.SHAPE), axis))


def _call_again(code: _Python, record: Expr, values: Expr) -> None:
    """Gathers a cached call's arrays, runs its steps, and returns its results."""
    plan = code.data_of(code.item(record, CachedCall._fields.index("plan")))
    sources = code.item(record, CachedCall._fields.index("sources"))
    with code.if_(equal(code.read(code.read(plan, CallPlan.READINESS), 0), 0)):
        code.decline()
    inputs = code.length(sources)
    count = inputs + code.read(plan, CallPlan.OUTPUTS)
    with code.owning(code.make("PyTuple_New", count)) as arrays:
        with code.loop(0, inputs) as number:
            array = code.variable(code.item(sources, number))
            with code.if_(code.is_a(array, int)):
                code.assign(array, code.item(values, code.do("PyLong_AsVoidPtr", array)))
            code.set_item(arrays, number, code.held(array))
        with code.if_(equal(out := code.item(values, 0), code.object(None))):
            _add_new_arrays(code, plan, arrays, inputs)
        with code.else_():
            code.set_item(arrays, inputs, code.held(out))
            _decline_if_harmed(code, plan, arrays, inputs)
        _run(code, plan, arrays)
        with code.if_(equal(code.read(plan, CallPlan.RETURNS_TUPLE), 0)):
            code.leave(code.held(code.item(arrays, inputs)))
        code.leave(code.do("PyTuple_GetSlice", arrays, inputs, count))


def _of_array(code: _Python, plan: Expr, number: Expr, field: PlannedArray) -> Expr:
    return code.read(plan, len(CallPlan) + number * len(PlannedArray) + field)


def _add_new_arrays(code: _Python, plan: Expr, arrays: Expr, first: Expr) -> None:
    with code.loop(first, code.length(arrays)) as number:
        fields = (PlannedArray.RANK, PlannedArray.SHAPE, PlannedArray.DTYPE)
        rank, shape, dtype = (_of_array(code, plan, number, field) for field in fields)
        code.set_item(arrays, number, code.make(NEW_ARRAY, rank, shape, code.held(dtype), 0))


def _decline_if_harmed(code: _Python, plan: Expr, arrays: Expr, inputs: Expr) -> None:
    """Declines if the output overlaps an input that it may not. Python then uses a temporary."""

    def span(number: Expr) -> tuple[Expr, Expr]:
        start = code.data_of(code.item(arrays, number))
        return start, start + _of_array(code, plan, number, PlannedArray.BYTES)

    first, last = span(inputs)
    with code.loop(0, inputs) as number:
        (start, end), may_be_out = (
            span(number),
            _of_array(code, plan, number, PlannedArray.MAY_BE_OUT),
        )
        is_out = equal(start, first) & equal(end, last) & not_equal(may_be_out, 0)
        with code.if_((start < last) & (first < end) & ~is_out):
            code.decline()


def _run(code: _Python, plan: Expr, arrays: Expr) -> None:
    workspace = code.do("PyObject_CallNoArgs", code.read(plan, CallPlan.TAKE_WORKSPACE))
    with code.if_(equal(workspace, 0)):  # Other threads have them all.
        code.do("PyErr_Clear")
        code.decline()
    with code.owning(workspace):
        buffers = code.do("PyLong_AsVoidPtr", code.item(workspace, 0))
        thread = code.do("PyEval_SaveThread")
        shim, job = code.read(plan, CallPlan.SHIM), code.read(plan, CallPlan.JOB)
        status = code.query(Var("status"), "invoke", shim, job, buffers, arrays)
        code.do("PyEval_RestoreThread", thread)
        give_back = code.read(plan, CallPlan.RETURN_WORKSPACE)
        code.do("Py_DecRef", code.make("PyObject_CallOneArg", give_back, workspace))
        with code.if_(not_equal(status, 0)):  # The workspace is too small; Python replaces it.
            code.decline()
