"""The runner, as a host written in C would drive it, and the Python that hosts it here."""

import ast
import ctypes
import gc
import importlib
import inspect
import random
import re
import sys

import numpy as np
import onnx
import pytest

import foveal as fv
from foveal.backends.cpu import backend, segments
from foveal.backends.cpu.routines.pool import worker_loop
from foveal.backends.cpu.routines.runner import runner
from foveal.backends.cpu.runner import time_slices
from foveal.backends.cpu.runner.abi import (
    ARENA,
    ARENA_BYTES,
    FIRST_ARRAY,
    LINE,
    WORD,
    Header,
    PoolField,
    StepField,
    WorkerSlot,
)
from foveal.backends.cpu.runner.pool import RUNNER, WORKER_LOOP, pool_of
from foveal.backends.cpu.runner.step_tables import assemble, rows_of
from foveal.backends.cpu.runner.workspaces import Workspace
from foveal.backends.cpu.target import INSTRUCTION_SETS, generic_target, host_target
from foveal.backends.llvm import compiler
from foveal.backends.llvm.compiler import compiler_for
from foveal.backends.llvm.object_code import Machine
from foveal.backends.llvm.routine_builder import generate
from foveal.backends.llvm.routines import routine_address
from foveal.core.shape_functions import OPERATIONS, ShapeFunction
from foveal.runtime.compile import placement

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.standard_normal((2, 64, 64), np.float32) / 8


def perceptron(**options):
    """Its hidden layer lies in the arena, and its batch is symbolic."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[N, 64] x) => (float[N, 64] y) { a = MatMul(x, v)  b = Relu(a)  y = MatMul(b, w) }
    """)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (FIRST, SECOND), "vw"))
    return fv.load(model.SerializeToString(), backends="cpu", **options)


def batch(size):
    return RNG.standard_normal((size, 64), np.float32)


def assert_is_the_perceptrons(found, x):
    np.testing.assert_allclose(found, np.maximum(x @ FIRST, 0) @ SECOND, atol=1e-4)


def perceptrons_segment(monkeypatch):
    found = []
    monkeypatch.setenv("FOVEAL_CACHE_LIMIT", "0")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(backend.CpuBackend, "compile", lambda _, each: found.append(each) or 1 / 0)
        perceptron(threads=1)(batch(20))
    return found[0]


@pytest.mark.parametrize("seed", range(5))
def test_shape_code_gives_what_python_gives(seed):
    rng, positions = random.Random(seed), [2, 0, 3]
    constants = [0, 1, -1, 2**33 + 5, *(rng.randint(-50, 50) for _ in range(4))]
    inputs, instructions = len(constants) + len(positions), []
    for name in [*OPERATIONS] * 40:
        earlier = rng.randrange(inputs + len(instructions))
        left, right = rng.choice([earlier, rng.randrange(inputs)]), rng.randrange(inputs)
        # Small products cannot overflow.
        operands = (rng.randrange(4, inputs), right) if name == "mul" else (left, right)
        instructions.append((name, *operands))
    function = ShapeFunction(constants, positions, instructions, range(inputs + len(instructions)))
    table = assemble([], function)
    words = table.linked([], [])
    for _ in range(20):
        dimensions = [rng.choice([0, 1, 7, rng.randrange(2**20)]) for _ in range(4)]
        pool_of(1).evaluate(words, dimensions)
        expected = function(dimensions)[1:]
        assert words[table.first_extra :][: len(expected)].tolist() == expected


class PosixPool:
    """Threads and semaphores of the C library's, which Python knows nothing of."""

    def __init__(self, threads):
        self.libc, self.threads = ctypes.CDLL(None), []
        self.words = (ctypes.c_int64 * (PoolField.WORKER_SLOTS + threads * LINE))()
        self.semaphores = [(ctypes.c_int64 * 8)() for _ in range(threads)]
        self.words[PoolField.THREADS] = threads
        self.words[PoolField.WAIT] = ctypes.cast(self.libc.sem_wait, ctypes.c_void_p).value
        self.words[PoolField.POST] = ctypes.cast(self.libc.sem_post, ctypes.c_void_p).value
        self.words[PoolField.MAIN_SEMAPHORE] = ctypes.addressof(self.semaphores[0])
        assert not any(self.libc.sem_init(each, 0, 0) for each in self.semaphores)

    def __enter__(self):
        worker_loop = ctypes.c_void_p(routine_address(WORKER_LOOP))
        for me, semaphore in enumerate(self.semaphores[1:], 1):
            slot = PoolField.WORKER_SLOTS + me * LINE
            self.words[slot + WorkerSlot.SEMAPHORE] = ctypes.addressof(semaphore)
            self.words[slot + WorkerSlot.POOL] = ctypes.addressof(self.words)
            self.threads.append(thread := ctypes.c_size_t())
            argument = ctypes.byref(self.words, slot * WORD)
            assert self.libc.pthread_create(ctypes.byref(thread), None, worker_loop, argument) == 0
        return self.words

    def __exit__(self, *_):
        self.words[PoolField.STOPPING] = 1
        for thread, semaphore in zip(self.threads, self.semaphores[1:], strict=True):
            self.libc.sem_post(semaphore)
            self.libc.pthread_join(thread, None)


def raw(contents):
    return ctypes.create_string_buffer(contents, len(contents) + 8)


@pytest.mark.skipif(sys.platform != "linux", reason="its pool is made of POSIX semaphores")
def test_one_lowered_segment_runs_on_raw_buffers_at_any_shape_and_thread_count(monkeypatch):
    layout, objects, held = segments.lower(perceptrons_segment(monkeypatch), host_target(), 1)
    functions = [compiler_for(host_target().machine).link(each) for each in objects]
    constants = [raw(each.contents.tobytes()) for each in held]
    addresses = [each.address for each in functions], list(map(ctypes.addressof, constants))
    words = layout.table.linked(*addresses).tolist()
    steps = (ctypes.c_int64 * len(words))(*words)
    run = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)(routine_address(RUNNER))
    for threads in (1, 3, 2):
        with PosixPool(threads) as pool:
            for size in (700, 1, 33):
                x, buffers = batch(size), (ctypes.c_int64 * (FIRST_ARRAY + 3))()
                given, made = raw(x.tobytes()), raw(bytes(x.nbytes))
                buffers[FIRST_ARRAY : FIRST_ARRAY + 2] = [*map(ctypes.addressof, (given, made))]
                dims = (ctypes.c_int64 * 2)(*x.shape)
                assert run(steps, buffers, dims, pool) and not any(made.raw)
                arena = raw(bytes(steps[Header.ARENA_BYTES]))
                buffers[ARENA], buffers[ARENA_BYTES] = ctypes.addressof(arena), len(arena)
                assert run(steps, buffers, dims, pool) == 0
                assert_is_the_perceptrons(np.frombuffer(made, "f", x.size).reshape(x.shape), x)
                assert bool(steps[Header.SHARED_STEPS]) == (threads > 1) or size < 700


@pytest.mark.parametrize(("name", "elf_machine"), [("avx2", 62), ("neon-dot", 183)])
def test_a_segment_is_lowered_for_any_processor_without_linking(name, elf_machine, monkeypatch):
    chosen = backend.CpuBackend("", 1)
    chosen._templates = backend.CpuTemplates(generic_target(INSTRUCTION_SETS[name]), 1)
    monkeypatch.setattr(placement, "open_backend", lambda *_: chosen)
    segment = perceptrons_segment(monkeypatch)
    monkeypatch.delattr(compiler, "_linker")
    layout, objects, constants = segments.lower(segment, chosen._templates.target, 1)
    assert objects and all(each.code[:4] == b"\x7fELF" for each in objects)
    assert {each.code[18] for each in objects} == {elf_machine}
    assert set(rows_of(layout.table.words)[:, StepField.FUNCTION]) == set(range(len(objects)))
    assert sum(each.contents.nbytes for each in constants) >= FIRST.nbytes + SECOND.nbytes


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
@pytest.mark.parametrize("writer", [runner, worker_loop])
def test_the_runner_refers_to_no_symbol(writer, architecture):
    machine = Machine(f"{architecture}-unknown-linux-gnu")
    source = generate(writer(), machine)
    assert {each for each in re.findall(r"@([\w.]+)", source) if "llvm." not in each} == {"kernel"}
    assert not re.findall(r"(?m)^\s+(?:callq|bl)\s+\w.*", compiler_for(machine).assembly(source))


def test_the_runner_knows_no_layout_of_pythons():
    """Only `core.abi` has them, and neither the runner's modules nor their siblings import it."""
    waiting, imported = ["foveal.backends.cpu.routines.runner"], set()
    while waiting:
        nodes = ast.walk(ast.parse(inspect.getsource(importlib.import_module(waiting.pop()))))
        new = {node.module for node in nodes if isinstance(node, ast.ImportFrom)} - imported
        imported |= new
        waiting += [name for name in new if re.search(r"cpu\.(runner|pool|routine|shim)", name)]
    assert "foveal.backends.cpu.routines.pool" in imported and "foveal.core.abi" not in imported


@pytest.mark.parametrize("most", [1, 30_000, 400_000])
def test_a_run_in_slices_gives_the_same_bits(most, monkeypatch):
    x = batch(100)
    expected = perceptron(threads=2)(x)
    monkeypatch.setattr(time_slices, "MOST_COST_OF_A_CALL", most)
    for given in (x, np.asfortranarray(x)):
        np.testing.assert_array_equal(perceptron(threads=2)(given), expected)


def arenas_over(size):
    gc.collect()
    return sum(isinstance(each, Workspace) and each.size > size for each in gc.get_objects())


def test_shapes_share_one_workspace_which_goes_when_the_shape_that_needed_it_does():
    model, before = perceptron(threads=1), arenas_over(2**20)
    for size in (10, 5000, 40_000, 9000, 10):
        assert_is_the_perceptrons(model(x := batch(size)), x)
    assert arenas_over(2**20) == before + 1
    for size in range(11, 200):
        model(batch(size))
    assert arenas_over(2**20) == before
