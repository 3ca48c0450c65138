"""Traced tensors against NumPy."""

import operator
import random
import re

import numpy as np
import pytest
from operator_checks import assert_close, assert_same, every_code, on, on_backends, sample

import foveal as fv

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:test_tracing")

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in INTEGERS:
        return np.array([0, 1, -1, 0.5, -2.5, 7, 100, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    near = [limits.min, limits.min + 1, limits.max, limits.bits - 1, limits.bits, 0, 1, 2, 7, 100]
    return np.array(near + [-1, -2, -7] * (limits.min < 0), dtype)


def by_numpy(function, a, b):
    """NumPy's result, computed in float32 where only promotion would have made it float64."""
    result = function(a, b)
    if result.dtype != "f8" or "f8" in (a.dtype, b.dtype):
        return result
    return function(a.astype("f4"), b.astype("f4"))


def check_operators(functions, a, b):
    accepted = []
    for function in functions:
        try:
            accepted.append((function, by_numpy(function, a, b)))
        except TypeError:
            with pytest.raises(fv.InputError):
                fv.jit(function)(a, b)
    results = fv.jit(lambda a, b: [function(a, b) for function, _ in accepted])(a, b)
    for result, (function, expected) in zip(results, accepted, strict=True):
        np.testing.assert_array_equal(result, expected, function.__name__, strict=True)


@on("reference")
@pytest.mark.parametrize("first", DTYPES)
def test_every_operator_on_every_pair_of_types(backend, first):
    for second in DTYPES:
        a, b = edge_values(first)[:, None], edge_values(second)
        check_operators([*ARITHMETIC, operator.truediv, *COMPARISONS, *BITWISE], a, b)


@on_backends(
    {
        **{dtype: (dtype, dtype) for dtype in ["bool", "int8", "uint8", "int32", "int64", "f4"]},
        "no common integer": ("uint64", "int8"),
    },
    opencl=["int8"],
)
def test_edge_values_in_compiled_kernels(backend, case):
    a, b = edge_values(case[0])[:, None], edge_values(case[1])
    check_operators([*ARITHMETIC, operator.lt, operator.eq, *BITWISE[2:]], a, b)


BYTES, FLOATS = every_code("uint8").reshape(-1, 4)[:, :3], sample((5, 3))

EXPRESSIONS = {
    "wraps": (BYTES, lambda x: x * 3 + 200 - x // 7, "uint8"),
    "reflected": (BYTES, lambda x: (5 - x) + 200 // x + 9 % x + (1 << x) + (255 >> x), "uint8"),
    "unary": (BYTES.astype("int8"), lambda x: abs(x) + -x * ~x + +x, "int8"),
    "integer powers": (BYTES, lambda x: x**3 + 3**x, "uint8"),
    "float powers": (FLOATS, lambda x: x**2 + abs(x) ** 0.5 + 2**x + x**3, "float32"),
    "divided": (BYTES, lambda x: x / 255, "float32"),
    "divided by a wide integer": (BYTES, lambda x: x / 1000, "float32"),
    "halved": (BYTES, lambda x: x * 0.5, "float32"),
    "less a list": (BYTES, lambda x: x - [0.4, 0.5, 0.6], "float32"),
    "plus integers": (BYTES, lambda x: x + [1, 2, 300], "int64"),  # noqa: RUF005
    "float64 stays": (FLOATS.astype("f8"), lambda x: x * 0.1 - [0.4, 0.5, 0.6], "float64"),
    "float64 array": (FLOATS, lambda x: np.array([0.4, 0.5, 0.6]) - x, "float64"),
    "NumPy scalar": (BYTES, lambda x: np.int16(-300) * x, "int16"),
    "out of range": (BYTES, lambda x: (x < 300) & (x > -1) & ~(x == 256) & (x != 5), "bool"),
    "masked": (FLOATS, lambda x: (x > 0) * x, "float32"),
    "counted": (FLOATS, lambda x: (x > 0) + 1, "int64"),
    "unpacked": (FLOATS, lambda x: sum(row * len(x) for row in x), "float32"),
}


@on_backends(EXPRESSIONS, opencl=["wraps", "less a list", "float powers", "masked"])
def test_expressions_with_python_values(backend, case):
    x, function, dtype = case
    assert_close(fv.jit(function)(x), function(x), dtype)


@on("reference")
@pytest.mark.parametrize("source", DTYPES)
def test_astype(backend, source):
    x = edge_values(source) if source in INTEGERS else np.array([0, 0.9, 1.5, 100.5], source)
    results = fv.jit(lambda x: [x.astype(target) for target in DTYPES])(x)
    for result, target in zip(results, DTYPES, strict=True):
        assert_same(result, x.astype(target))


def test_astype_gives_every_float_one_value(backend):
    x = np.float32([-1.9, 300.7, np.nan, np.inf, -np.inf, -1e20])
    narrow, wide = fv.jit(lambda x: (x.astype("uint8"), x.astype("int32")))(x)
    assert narrow[:3].tolist() == [255, 44, 0]
    assert wide.tolist() == [-1, 300, 0, 2**31 - 128, -(2**31), -(2**31)]


def random_subscript(choose, shape):
    def item(extent):
        if extent and choose.random() < 0.2:
            return choose.randrange(-extent, extent)
        start, stop = (choose.choice([None, None, None, choose.randint(-6, 6)]) for _ in "ab")
        return slice(start, stop, choose.choice([None, None, 2, 3, -1, -2]))

    items = [item(extent) for extent in shape]
    start = choose.randint(0, len(items))
    items[start : start + choose.randint(0, 1)] = [...]
    if choose.random() < 0.3:
        items.insert(choose.randint(0, len(items)), None)
    return tuple(items)


def random_step(choose, x):
    """A function that NumPy and a traced tensor of the same type as `x` both accept."""
    order = choose.sample(range(x.ndim), x.ndim)
    key = random_subscript(choose, x.shape)
    divisor = choose.choice([n for n in range(1, 8) if x.size % n == 0])
    dtype, number = choose.choice(INTEGERS[:5]), choose.randint(1, 100)
    function = choose.choice(ARITHMETIC + BITWISE[:3])
    comparison = choose.choice(COMPARISONS)
    other = sample(x.shape[choose.randint(0, x.ndim) :], choose.choice(INTEGERS[:5]))
    return choose.choice(
        [
            lambda x: x[key],
            lambda x: x.transpose(order),
            lambda x: x.T.reshape(divisor, -1),
            lambda x: x.reshape((-1, 1, divisor)),
            lambda x: x.astype(dtype),
            lambda x: function(x, number),
            lambda x: function(other, x),
            lambda x: function(x, x[..., ::-1] if x.ndim else x),
            lambda x: comparison(x, number) * x,
            lambda x: abs(~x >> number % 9),
        ]
    )


@pytest.mark.parametrize(
    ("backend", "seeds"),
    [("reference", range(300)), ("cpu", range(30)), ("opencl", range(4))],
    indirect=["backend"],
)
def test_random_integer_expressions(backend, seeds):
    for seed in seeds:
        choose = random.Random(seed)
        x = expected = sample((3, 4, 10), choose.choice(INTEGERS[:5]), seed)
        steps = []
        for _ in range(7):
            steps.append(random_step(choose, expected))
            expected = np.asarray(steps[-1](expected))

        def chain(x, steps=steps):
            for step in steps:
                x = step(x)
            return x

        np.testing.assert_array_equal(fv.jit(chain)(x), expected, f"seed {seed}", strict=True)


MISUSES = {
    "has no values": lambda x: x if x[0, 0] else -x,
    "NumPy cannot read it": np.asarray,
    "300 is out of bounds for uint8": lambda x: x + 300,
    "too many indices": lambda x: x[0, 0, 0],
    "index 3 is out of range": lambda x: x[0, 3],
    "takes integers, slices": lambda x: x[[0, 1]],
    "not slice(None, None, 0)": lambda x: x[::0],
    "cannot be written to": lambda x: operator.setitem(x, 0, 1),
    "has no length": lambda x: len(x[0, 0]),
    "is not an element type": lambda x: x.astype("complex64"),
    "must name each of the 2 axes": lambda x: x.transpose(0),
    "not None": lambda x: x + None,
}


@on("reference")
@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_an_input_error(backend, message):
    with pytest.raises(fv.InputError, match=re.escape(message)):
        fv.jit(MISUSES[message])(BYTES)


@on("reference", "cpu")
def test_codes_can_be_unwrapped_and_wrapped_while_tracing(backend):
    def halve_codes(q):
        return fv.nn.relu(fv.Quantized(q.codes // 2, q.scale * 2, q.zero_point // 2))

    q = fv.Quantized(every_code("uint8"), 0.25, 100)
    traced, direct = fv.jit(halve_codes)(q), halve_codes(q)
    assert traced.quantization == direct.quantization == fv.Quantization.of(0.5, 50)
    assert_same(traced.codes, direct.codes)


@on("reference")
def test_constants_and_attributes_are_fixed_when_they_are_used(backend):
    def function(x):
        offsets, shape = np.zeros(3, "f4"), [3, 5]
        result = fv.nn.reshape(x + offsets + np.broadcast_to(offsets, (1, 3)), shape)
        offsets += 1
        shape.reverse()
        return result

    assert_same(fv.jit(function)(FLOATS), FLOATS.reshape(3, 5))
