"""The IR of the native loop with which `driver/commands.py` issues a table of OpenCL calls."""

from __future__ import annotations

from foveal.backends.llvm.routine_builder import PARAMETERS, RoutineBuilder
from foveal.backends.opencl.driver.commands import ROW
from foveal.core.abi import WORD
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, equal
from foveal.ir.expr import Var
from foveal.ir.index import as_index
from foveal.ir.stmt import Kernel


def issuer() -> Kernel:
    """The routine `issue(table, count, outcome)`. It stops at a failure, and leaves its status."""
    table, count, outcome = PARAMETERS[:3]
    code = RoutineBuilder()
    status = code.variable(as_index(0))
    with code.loop(0, count) as number, code.if_(equal(status, 0)):
        row = table + number * ROW * WORD
        words = [code.read_bits(row, n) for n in range(ROW)]
        code.assign(status, cast(code.query(Var("status", INT32), "invoke", *words), INDEX))
    code.write(outcome, 0, status)
    return code.finish()
