"""`jit`: signatures, structures, ownership of arrays, and threads."""

import collections
import dataclasses
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from operator_checks import assert_close, assert_same, sample

import foveal as fv
from foveal import nn
from foveal.runtime.dispatch.bounded_cache import CAPACITY

X = sample((3, 5))


@pytest.fixture(autouse=True)
def _on_reference_unless_told():
    with fv.options(backends="reference"):
        yield


def counting(function):
    """The jitted function, and a list that grows each time its Python runs."""
    traces = []

    def counted(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    return fv.jit(counted), traces


def test_python_runs_again_only_for_a_new_type():
    double, traces = counting(lambda x: x * 2)
    for x in (X, X + 1, X.astype(">f4"), X.T, X.astype("int8"), X):
        assert_same(double(x), x * 2)
    assert len(traces) == 2


def test_equal_python_values_of_different_meaning_trace_apart():
    scale, traces = counting(lambda x, factor: x * factor)
    x = np.ones(1, "bool")
    results = [scale(x, factor) for factor in (1, 1.0, True, 0.0, -0.0, np.nan, float("nan"))]
    assert [result.dtype for result in results[:3]] == ["int64", "float32", "bool"]
    assert [np.signbit(result[0]) for result in results[3:5]] == [False, True]
    assert len(traces) == 6


def test_numpy_scalars_are_run_time_values(backend):
    scale, traces = counting(lambda x, factor: x * factor)
    for factor in map(np.float32, (2, 3)):
        assert_same(scale(X, factor=factor), X * factor)
    assert len(traces) == 1


def test_quantization_is_part_of_the_signature():
    real = fv.jit(nn.dequantize)
    assert [real(fv.Quantized(np.int8(4), scale)) for scale in (1, 2)] == [4, 8]


def test_the_cache_is_bounded():
    shift, traces = counting(lambda x, offset: x + offset)
    for offset in [*range(CAPACITY + 1), CAPACITY]:
        shift(X, offset)
    assert len(traces) == CAPACITY + 1
    assert_same(shift(X, 0), X)
    assert len(traces) == CAPACITY + 2


def test_a_failed_trace_leaves_nothing_behind():
    divide = fv.jit(lambda x, parts: x.reshape(len(x) // parts, -1))
    with pytest.raises(ZeroDivisionError):
        divide(X, 0)
    assert_same(divide(X, 1), X)


Pair = collections.namedtuple("Pair", "left right")


def test_structures_go_in_and_come_out():
    @fv.jit
    def function(pair, named, *, part):
        return {"sum": Pair(pair.left + named["y"][0], [pair.right[part]]), "rest": (None, "a", 1)}

    result = function(Pair(X, X + 1), {"y": [X + 2]}, part=slice(1))
    assert_same(result["sum"].left, X + (X + 2))
    assert_same(result["sum"].right[0], X[:1] + 1)
    assert result["rest"] == (None, "a", 1)


def test_keywords_in_another_order_keep_their_arrays():
    subtract = fv.jit(lambda a, b: a - b)
    assert_same(subtract(a=X, b=X * 3), subtract(b=X * 3, a=X))


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


@pytest.mark.parametrize("argument", [{1}, np.array(["text"]), np.array([None])], ids=repr)
def test_an_argument_that_is_neither_tensor_nor_hashable(argument):
    with pytest.raises(fv.InputError, match=r"hashable|real numbers"):
        fv.jit(lambda x: 0)(argument)


def test_a_result_that_could_hide_a_traced_tensor():
    with pytest.raises(fv.InputError, match="not Box"):
        fv.jit(lambda x: Box(x + 1))(X)


def test_a_traced_tensor_from_another_call():
    leaked = []
    fv.jit(leaked.append)(X)
    with pytest.raises(fv.InputError, match="outside the call"):
        fv.jit(lambda x: x + leaked[0])(X)


def test_jit_of_something_else():
    with pytest.raises(fv.InputError, match="jit takes a function"):
        fv.jit("cpu")


def test_a_nested_function_joins_the_outer_kernel():
    inner = fv.jit(lambda x, pixels: x + pixels / 255)
    pixels = sample((5,), "uint8")
    outer = fv.jit(lambda x: nn.relu(inner(x, pixels)))
    assert_same(outer(X), np.maximum(inner(X, pixels), 0))
    assert [kernel.operators for kernel in outer.explain(X).kernels] == [("add", "relu")]


def test_a_nested_function_may_close_over_a_traced_tensor():
    assert_same(fv.jit(lambda x: fv.jit(lambda y: x + y)(X))(X), X + X)


def test_an_operator_on_constants_is_folded_into_the_trace():
    function = fv.jit(lambda x: x + nn.transpose(X.T))
    assert_same(function(X), X + X)
    assert [kernel.operators for kernel in function.explain(X).kernels] == [("add",)]


def test_methods_are_traced_for_each_instance():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @fv.jit
        def apply(self, x):
            return x * self.factor

    for factor in (2, 3):
        assert_same(Scaler(factor).apply(X), X * factor)
    assert len(Scaler(2).apply.explain(X).kernels) == 1


def test_the_wrapper_keeps_name_documentation_and_signature():
    wrapped = fv.jit(backends="reference")(nn.softmax)
    assert (wrapped.__name__, wrapped.__doc__) == ("softmax", nn.softmax.__doc__)
    assert list(inspect.signature(wrapped).parameters)[:2] == ["x", "axis"]


def test_returned_arrays_belong_to_the_caller(backend):
    table = X + 1
    function = fv.jit(lambda x: (x, x.reshape(-1), table, (y := x * 2), y, y.reshape(-1)))
    arrays = [X, table, *function(X), *function(X + 1)]
    assert all(array.flags.writeable for array in arrays)
    for number, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in arrays[:number])
    assert_same(arrays[5], X * 2)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "column-major": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "cropped": lambda x: np.pad(x, 2)[2:-2, 2:-2],
    "stepped": lambda x: x.repeat(2, 1)[:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only": read_only,
    "unaligned": unaligned,
    "subclass": np.ma.array,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_as_input_or_constant(backend, layout):
    x = LAYOUTS[layout](X)
    plain = np.array(x, "f4")
    same, total = fv.jit(lambda given: (given, given + x))(x)
    assert type(same) is type(total) is np.ndarray
    assert_same(same, plain)
    assert_same(total, plain * 2)


def test_four_threads_on_one_function(backend):
    first, second = sample((17, 5)), sample((3, 17))
    network, traces = counting(lambda x: nn.dense(nn.relu(nn.dense(x, first)), second))
    start = threading.Barrier(4)

    def work(seed):
        inputs = sample((25, 3, 5), seed=seed)
        start.wait()
        with fv.options(backends=backend, fallback=False):
            return inputs, np.array([network(x) for x in inputs])

    with ThreadPoolExecutor(4) as pool:
        for inputs, results in pool.map(work, range(4)):
            assert_close(results, np.maximum(inputs @ first.T, 0) @ second.T)
    assert len(traces) == 1
