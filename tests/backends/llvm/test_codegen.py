"""The generic emitter needs only a calling convention to be a whole code generator."""

import ctypes

import numpy as np

from foveal.backends.llvm.codegen import LlvmEmitter
from foveal.backends.llvm.compiler import compiler_for, host_triple
from foveal.backends.llvm.instructions import Instructions
from foveal.backends.llvm.object_code import Machine
from foveal.core.dtypes import FLOAT32, INDEX, INT32
from foveal.ir.arithmetic import cast, clamp
from foveal.ir.builder import Builder
from foveal.ir.expr import Ramp
from foveal.ir.tensor import Tensor, load


def run(kernel, arrays):
    """Compiles it as a function that takes a pointer to each tensor."""
    emitter = LlvmEmitter(kernel)
    source = emitter.function([f"ptr %{name}" for name in emitter.tensor_names.values()])
    code = compiler_for(Machine(host_triple())).load(source)
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(code.address)
    call(*(arrays[tensor].ctypes.data for tensor in kernel.tensors))


def test_it_gathers_and_scatters():
    order, source, result = Tensor((16,), INT32), Tensor((16,), FLOAT32), Tensor((16,), FLOAT32)
    builder = Builder()
    with builder.loop(0, 4) as block:
        places = clamp(cast(load(order, (4 * block + Ramp(4),)), INDEX), 0, 15)
        builder.store(result, 15 - places, load(source, (places,)) * 2)
    random = np.random.default_rng(0)
    x, y = random.standard_normal(16, np.float32), np.zeros(16, np.float32)
    run(builder.finish(), {order: random.permutation(16).astype(np.int32), source: x, result: y})
    np.testing.assert_array_equal(y, x[::-1] * 2)


def test_a_dialect_inherits_rows_and_keeps_its_own_to_itself():
    class Dialect(Instructions):
        renderers = Instructions.renderers.new_child()

    own = Dialect.renders("select")(lambda out, node, operands: operands[0])
    assert Dialect.renderers["select"] is own is not Instructions.renderers["select"]
    assert Dialect.renderers["bitcast"] is Instructions.renderers["bitcast"]
