"""The runner, written in the IR. `runner/abi.py` says how it is called."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from foveal.backends.cpu.routines.pool import PoolBuilder
from foveal.backends.cpu.runner.abi import (
    ABSOLUTE,
    ARENA_BYTES,
    OPCODES,
    WORD,
    Header,
    InstructionField,
    PoolField,
    StepField,
)
from foveal.backends.llvm.routine_builder import PARAMETERS
from foveal.core import float_bits
from foveal.core.dtypes import FLOAT32, INDEX, INT32
from foveal.ir.arithmetic import (
    bitcast,
    cast,
    clamp,
    equal,
    floor_divide,
    maximum,
    minimum,
    modulo,
    not_equal,
    op,
    select,
)
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.stmt import Kernel

LEAST_COST_TO_SHARE = 8_000
"""The fewest instructions that take longer to run than to hand to another core."""

LEAST_COST_OF_A_CHUNK = 20_000
MOST_CHUNKS_PER_THREAD = 8


def runner() -> Kernel:
    """The routine `run(steps, buffers, dims, pool)`."""
    code = PoolBuilder()
    steps, buffers, dims, pool = PARAMETERS
    code.join(pool)
    with code.if_(not_equal(dims, 0) | not_equal(code.read(steps, Header.THREADS), code.threads)):
        code.write(steps, Header.THREADS, code.threads)
        _evaluate_shapes(code, steps, dims)
        _divide_work(code, steps)
    with code.if_(equal(buffers, 0)):
        code.call("return", 1)
    with code.if_(code.read(buffers, ARENA_BYTES) < code.read(steps, Header.ARENA_BYTES)):
        code.call("return", 1)
    _run_steps(code, steps, buffers)
    code.call("return", 0)
    return code.finish()


def _step(steps: Expr, number: Expr) -> Expr:
    return steps + (len(Header) + number * len(StepField)) * WORD


def _nonzero(divisor: Expr) -> Expr:
    return select(equal(divisor, 0), 1, divisor)


def _float_of(bits: Expr) -> Expr:
    return bitcast(cast(clamp(bits, 0, float_bits.LARGEST), INT32), FLOAT32)


def _bits_of(value: Expr) -> Expr:
    return clamp(bitcast(value, INT32), 0, float_bits.LARGEST)


def _on_floats(name: str, least_right: int = 0) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: _bits_of(op(name, _float_of(a), _float_of(maximum(b, least_right))))


_IRREGULAR: dict[str, Callable[[Expr, Expr], Expr]] = {
    "copy": lambda left, _: left,
    "floordiv": lambda left, right: floor_divide(left, _nonzero(right)),
    "mod": lambda left, right: modulo(left, _nonzero(right)),
    "div": lambda left, right: op("div", left, _nonzero(right)),
    "rem": lambda left, right: left - op("div", left, _nonzero(right)) * right,
    **{f"float_{name}": _on_floats(name) for name in ("add", "sub", "mul")},
    "float_div": _on_floats("div", float_bits.SMALLEST_NORMAL),
    "to_float": lambda n, _: _bits_of(cast(clamp(n, 0, float_bits.LARGEST_INTEGER), FLOAT32)),
    "truncate": lambda bits, _: cast(minimum(_float_of(bits), float_bits.LARGEST_INTEGER), INT32),
}
"""The operations of shape code that are not simply the IR's of the same name."""


def _evaluate_shapes(code: PoolBuilder, steps: Expr, dims: Expr) -> None:
    """Interprets the shape code, whose registers are the table's own words."""
    start = code.read(steps, Header.SHAPE_CODE)
    with code.loop(0, code.read(steps, Header.INSTRUCTIONS)) as number, ExitStack() as otherwise:
        instruction = start + number * len(InstructionField) * WORD
        opcode, left, right, result = (code.read(instruction, each) for each in InstructionField)
        for known, name in enumerate(OPCODES[:-1]):
            with code.if_(equal(opcode, known)):
                operands = code.read_bits(steps, left), code.read_bits(steps, right)
                value = _IRREGULAR[name](*operands) if name in _IRREGULAR else op(name, *operands)
                code.write(steps, result, cast(value, INDEX))
            otherwise.enter_context(code.else_())
        code.write(steps, result, code.read_bits(dims, left))


def _divide_work(code: PoolBuilder, steps: Expr) -> None:
    """Chooses how many chunks each thread gets of each step, and adds the costs up."""
    total, shared, threads = code.variable(as_index(0)), code.variable(as_index(0)), code.threads
    with code.loop(0, code.read(steps, Header.END_STEP)) as number:
        step = _step(steps, number)
        fields = StepField.TASKS, StepField.COST, StepField.FEWEST_TASKS_PER_CHUNK
        tasks, cost, fewest = (code.read(step, field) for field in fields)
        code.assign(total, total + select(tasks > 0, cost, 0))
        code.write(step, StepField.CHUNKS_PER_THREAD, 0)
        with code.if_((threads > 1) & (tasks > 1) & (cost >= LEAST_COST_TO_SHARE)):
            affordable = op("div", cost, LEAST_COST_OF_A_CHUNK * threads)
            possible = op("div", tasks - 1, threads * fewest) + 1
            chunks = clamp(minimum(affordable, possible), 1, MOST_CHUNKS_PER_THREAD)
            code.write(step, StepField.CHUNKS_PER_THREAD, chunks)
            code.assign(shared, shared + 1)
    code.write(steps, Header.COST, total)
    code.write(steps, Header.SHARED_STEPS, shared)


def _run_steps(code: PoolBuilder, steps: Expr, buffers: Expr) -> None:
    """Runs the steps in order: on the pool, or alone if another call has that."""
    has_pool = equal(code.update("exchange", code.pool, PoolField.BUSY, 1), 0)
    first, end = code.read(steps, Header.FIRST_STEP), code.read(steps, Header.END_STEP)
    with code.loop(first, end) as number:
        step = _step(steps, number)
        tasks = code.read(step, StepField.TASKS)
        chunks_per_thread = code.read(step, StepField.CHUNKS_PER_THREAD)
        donor, update = code.read(step, StepField.DONOR), code.read(step, StepField.UPDATE)
        are_apart = not_equal(code.read(buffers, donor), code.read(buffers, update))
        with code.if_(equal(donor, ABSOLUTE) | are_apart):
            with code.if_(has_pool & (chunks_per_thread > 0)):
                code.distribute(step, buffers, chunks_per_thread)
            with code.else_(), code.if_(tasks > 0):
                code.run_tasks(step, buffers, 0, tasks, 0)
    with code.if_(has_pool):
        code.write(code.pool, PoolField.BUSY, 0)
