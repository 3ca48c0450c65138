import numpy as np
import pytest

from foveal.backends.cpu import codegen
from foveal.backends.cpu.target import host_target
from foveal.core.dtypes import BOOL, FLOAT32, INDEX, INT8, INT32, UINT8
from foveal.ir.arithmetic import cast, const, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Const, Linear, Load, Op, Packed, Ramp, Shuffle, Var
from foveal.ir.stmt import Allocate, Assign, Call, For, If, Kernel, Let, Store, While
from foveal.ir.tensor import Tensor, const_tensor, reduce, while_loop
from foveal.ir.verify import InvalidKernelError, verify

FLOATS, COUNTS = Tensor((64,), FLOAT32), Tensor((64,), INT32)
SCRATCH, MATRIX = Tensor((8,), FLOAT32), Tensor((8, 8), FLOAT32)
ZERO, EIGHT, ONE = const(0, INDEX), const(8, INDEX), const(1, FLOAT32)
STEP, X, N = Var("i", bounds=(0, 7)), Var("x", FLOAT32), COUNTS[0]
FOUR, EIGHT_WIDE, TEST = FLOATS[Ramp(4)], FLOATS[Ramp(8)], N < 3
BYTES = cast(COUNTS[Ramp(8)], UINT8)


def using(value):
    return [Let(Var("v", value.dtype, lanes=value.lanes), value)]


BROKEN = {
    "mixed operands": (using(Op("add", (ONE, N), FLOAT32)), r"add\(T, T\) -> T does not take"),
    "wrong result": (using(Op("lt", (N, N), INT32)), "does not take .* and give int32"),
    "wrong kind": (using(Op("sqrt", (N,), INT32)), r"sqrt\(float\)"),
    "wrong arity": (using(Op("fma", (ONE, ONE), FLOAT32)), "does not take"),
    "deep fault": (using(abs(Op("sqrt", (N,), INT32)) + 1), r"sqrt\(float\)"),
    "mixed lanes": (using(FOUR + EIGHT_WIDE), r"\[4, 8\] lanes"),
    "sum of data": (using(Linear((N,), (2,), 1)), r"sum of \[int32\]"),
    "huge constant": (using(Const(200, INT8)), "does not fit int8"),
    "load by axes": (using(MATRIX[1, 2]), "not at one offset"),
    "load at data": (using(Load(FLOATS, (N,), FLOAT32)), "not at one offset"),
    "narrow load": (using(Load(COUNTS, (ZERO,), INT8)), "no wider word"),
    "unlike sources": (using(Shuffle((FOUR, EIGHT_WIDE), (0, 1))), "sources differ"),
    "stray pick": (using(Shuffle((FOUR,), (0, 4))), "sources lack"),
    "ragged runs": (using(Packed(BYTES, 3, INT32)), "runs of 3"),
    "overfull word": (using(Packed(BYTES, 8, INT32)), "do not fit int32"),
    "reduction": (using(reduce("add", [8], lambda k: FLOATS[k])), "Reduce has not been lowered"),
    "repeat": (
        using(while_loop([TEST], lambda going: [~going])[0]),
        "WhileExpr has not been lowered",
    ),
    "free axis": (using(FLOATS[Axis(8, "row")]), "no loop binds the variable 'row'"),
    "free data": (using(X), "argument 'x' is float32, not index"),
    "use before let": ([*using(X), Let(X, ONE)], "'x' is used out of its scope"),
    "own value": ([Let(X, X + 1)], "'x' is used out of its scope"),
    "after a loop": ([For(STEP, ZERO, EIGHT, ()), *using(STEP)], "'i' is used out of its scope"),
    "own limit": ([For(STEP, ZERO, STEP, ())], "'i' is used out of its scope"),
    "other branch": ([If(TEST, (Let(X, ONE),), (*using(X),))], "'x' is used out of its scope"),
    "shadowing": ([For(STEP, ZERO, EIGHT, (For(STEP, ZERO, EIGHT, ()),))], "'i' is bound again"),
    "let of another type": ([Let(X, N)], "value of 'x' is int32, not float32"),
    "assigned constant": ([Let(X, ONE), Assign(X, ONE)], "'x' is no mutable"),
    "assigned too late": ([If(TEST, (Let(X, ONE, True),)), Assign(X, ONE)], "'x' is no mutable"),
    "assigned vector": ([Let(X, ONE, True), Assign(X, FOUR)], "is float32x4, not float32"),
    "stored type": ([Store(FLOATS, ZERO, N)], "stored value is int32, not float32"),
    "stored lanes": ([Store(FLOATS, Ramp(4), EIGHT_WIDE)], "is float32x8, not float32x4"),
    "stored at data": ([Store(FLOATS, N, ONE)], "offset is int32, not index"),
    "stored in weights": ([Store(const_tensor(np.ones(2, np.float32)), ZERO, ONE)], "constant"),
    "scratch read early": ([*using(SCRATCH[0] + 1), Allocate(SCRATCH)], "read out of its scope"),
    "scratch read late": (
        [If(TEST, (Allocate(SCRATCH), *using(SCRATCH[0] + 1))), *using(SCRATCH[0] + 1)],
        "read out of its scope",
    ),
    "scratch written late": (
        [If(TEST, (Allocate(SCRATCH),)), Store(SCRATCH, ZERO, ONE)],
        "written out of its scope",
    ),
    "unsized scratch": ([Allocate(Tensor((STEP,), INT32))], "is not known"),
    "vector condition": ([If(FOUR < 1, ())], "condition is boolx4, not bool"),
    "number as condition": ([While(N, ())], "condition is int32, not bool"),
    "data as limit": ([For(STEP, ZERO, N, ())], "end is int32, not index"),
    "unknown effect": ([Call("barier", ())], "no effect 'barier'"),
    "effect's arity": ([Call("global_id", (), STEP)], "'global_id' does not take"),
    "effect without result": ([Call("barrier", (), STEP)], "'barrier' does not take"),
    "atomic of another type": ([Call("atomic_add", (ZERO, EIGHT), None, COUNTS)], "not int32"),
}


@pytest.mark.parametrize(("body", "complaint"), BROKEN.values(), ids=BROKEN)
def test_a_broken_kernel_is_refused(body, complaint):
    with pytest.raises(InvalidKernelError, match=complaint):
        verify(Kernel(tuple(body)))


def test_a_kernel_with_every_statement_is_accepted():
    builder, row, count = Builder(), Axis(8), Var("count", bounds=(0, 8))
    scratch, total = builder.allocate(8, FLOAT32), builder.variable(FOUR)
    for _ in range(2):  # Loops that follow one another may share a counter.
        with builder.loops([row]):
            builder.store(scratch, row, builder.let(FLOATS[row] * 2))
    with builder.loop(0, count) as step, builder.while_(cast(COUNTS[step], BOOL)):
        builder.atomic("add", COUNTS, builder.query(Var("item"), "global_id", 0), -1)
        builder.assign(total, total + scratch[step])
    with builder.if_(TEST):
        builder.store(FLOATS, Ramp(4), total)
    with builder.else_():
        builder.store(FLOATS, Ramp(4), 0)
    kernel = builder.finish()
    verify(kernel)
    assert kernel.scalars == (count,)


def test_an_effect_is_given_known_data_in_its_own_type():
    builder, ones = Builder(), splat(const(1, INT32), 2)
    builder.call("invoke", 4096, ones)
    assert builder.finish().body[0].args == (const(4096, INDEX), ones)


def test_the_variable_verifies_kernels_before_their_code_is_generated(monkeypatch):
    kernel = Kernel((Store(FLOATS, ZERO, N),))
    monkeypatch.setenv("FOVEAL_VERIFY_IR", "1")
    with pytest.raises(InvalidKernelError):
        codegen.generate(kernel, host_target())
    monkeypatch.delenv("FOVEAL_VERIFY_IR")
    assert "store i32" in codegen.generate(kernel, host_target())
