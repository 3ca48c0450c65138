"""The shim before the runner, which reads arrays' addresses from NumPy's own structures.

`core/abi.py` holds their layouts, and checks them at the first use. If they differ, Python fills in
the addresses instead. The runner itself knows nothing of CPython.
"""

from __future__ import annotations

from foveal.backends.cpu.runner.abi import FIRST_ARRAY
from foveal.backends.cpu.runner.pool import NO_ARRAYS, JobField
from foveal.backends.llvm.routine_builder import PARAMETERS, RoutineBuilder
from foveal.core.abi import (
    BYTE_ORDER,
    HEADER_BYTES,
    TUPLE_ITEMS,
    WORD,
    ArrayField,
    ArrayFlag,
    ObjectField,
)
from foveal.ir.arithmetic import equal, not_equal
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.stmt import Kernel

_CONTIGUOUS_AND_ALIGNED = ArrayFlag.CONTIGUOUS | ArrayFlag.ALIGNED


class ObjectBuilder(RoutineBuilder):
    """A builder of code that reads tuples and arrays, given their addresses."""

    def length(self, tuple_: Expr) -> Expr:
        return self.read(tuple_ + HEADER_BYTES, ObjectField.TUPLE_LENGTH)

    def item(self, tuple_: Expr, number: Extent) -> Expr:
        return self.read(tuple_ + TUPLE_ITEMS, number)

    def set_item(self, tuple_: Expr, number: Extent, value: Expr) -> None:
        self.write(tuple_ + TUPLE_ITEMS, number, value)

    def field(self, array: Expr, field: ArrayField) -> Expr:
        return self.read(array + HEADER_BYTES, field)

    def data_of(self, array: Expr) -> Expr:
        return self.field(array, ArrayField.DATA)

    def is_dense(self, array: Expr) -> Expr:
        """Whether an array is row-major, aligned, and not big-endian."""
        flags = self.read_bits(array + HEADER_BYTES, ArrayField.FLAGS, 0, _CONTIGUOUS_AND_ALIGNED)
        dtype, (word, byte) = self.field(array, ArrayField.DTYPE), divmod(BYTE_ORDER, WORD)
        order = self.read_bits(dtype + HEADER_BYTES, word, 8 * byte, 0xFF)
        return equal(flags, _CONTIGUOUS_AND_ALIGNED) & not_equal(order, ord(">"))


def shim() -> Kernel:
    """The routine `shim(job, buffers, arrays)`, which fills `buffers` in and calls the runner.

    It returns the runner's result, or 1 if an array of the tuple is not dense. Python would take
    longer over all that than a kernel does over a small image.
    """
    code = ObjectBuilder()
    job, buffers, arrays = PARAMETERS[:3]
    with code.if_(not_equal(arrays, NO_ARRAYS)), code.loop(0, code.length(arrays)) as number:
        array = code.item(arrays, number)
        with code.if_(~code.is_dense(array)):
            code.call("return", 1)
        code.write(buffers, FIRST_ARRAY + number, code.data_of(array))
    run, steps, pool = (code.read(job, field) for field in JobField)
    code.call("return", code.query(Var("status"), "invoke", run, steps, buffers, 0, pool))
    return code.finish()
