"""Loops that run as one kernel, against ONNX Runtime."""

import numpy as np
import pytest
from formats.onnx_models import onnx_runtime
from formats.test_onnx_control import X, assert_agrees, loop, parsed

import foveal as fv


def floats(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def kernels(model, *call):
    return {name for each in model.explain(*call).kernels for name in each.operators}


def compiled(model):
    return len(list(model._host_program().artifacts()))


def scan(step, state="B, 12", element="B, 12", courses=""):
    return parsed(f"""
    g (float[{state}] h, float[T, {element}] x, float[12, 12] w) => (float[] last, float[] all) {{
      last, all = Scan(h, x) <num_scan_inputs = 1 {courses},
        body = b (float[{state}] s, float[{element}] p) => (float[] next, float[] row) {{
          {step}
          row = Sub(next, s)
        }}
      >
    }}""")


CELL = "m = MatMul(s, w)  a = Add(m, p)  next = Tanh(a)"


@pytest.mark.parametrize("backend", ["cpu", "opencl", "reference"], indirect=True)
def test_one_program_scans_every_length_and_batch(backend):
    courses = ", scan_input_directions = [1], scan_output_directions = [1], scan_output_axes = [1]"
    shapes = [(3, 3), (1, 1), (70, 2), (2, 19)]
    calls = [(floats(b, 12), floats(t, b, 12), floats(12, 12) / 4) for t, b in shapes]
    model = assert_agrees(scan(CELL, courses=courses), *calls)
    assert "loop" in kernels(model, *calls[0])
    assert compiled(model) == 1


ROLL = """{0} = Constant<value_ints = [11, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]>()
  {0}r = Gather<axis = 1>({1}, {0})  {0}a = Add({0}r, {1})  {2} = Softsign({0}a)"""

WEIGHTS = ", ".join(map(str, floats(144) / 4))

STEPS = {
    "weights first": "t = Transpose(s)  m = MatMul(w, t)  u = Transpose(m)  next = Sin(u)",
    "no weights": "t = Transpose(p)  m = MatMul(s, t)  u = MatMul(m, p)  next = Softmax(u)",
    "constant weights": f"""k = Constant<value = float[12, 12] {{{WEIGHTS}}}>()
        m = Gemm<transB = 1>(s, k, p)  next = Sigmoid(m)""",
    "a norm": "g = ReduceMax(w)  a = Add(s, p)  n = LpNormalization(a)  next = Mul(n, g)",
    "the state is dropped": "next = Identity(p)",
    "a chain of stencils": " ".join(
        ROLL.format(f"i{n}", f"v{n}" if n else "s", f"v{n + 1}" if n < 23 else "next")
        for n in range(24)
    ),
}


@pytest.mark.parametrize("kind", STEPS)
def test_steps_of_many_kinds(backend, kind):
    call = floats(3, 12), floats(5, 3, 12), floats(12, 12) / 4
    assert "loop" in kernels(assert_agrees(scan(STEPS[kind], "3, 12", "3, 12"), call), *call)


def test_a_large_step_is_called_from_the_host():
    small, large = ((floats(b, 12), floats(3, b, 12), floats(12, 12)) for b in (2, 4000))
    model = assert_agrees(scan(CELL), small, large, small)
    assert "loop" in kernels(model, *small)
    assert "loop" not in kernels(model, *large)


def test_new_counts_compile_nothing():
    model = assert_agrees(loop(", int64 m, bool c", "m, c"), (X, 3, True))
    before = compiled(model)
    for most, scale in [(1, 1), (50, 1), (50, 1e-9), (10_000, 1e-3)]:
        model(X * np.float32(scale), np.array(most), np.array(True))
    assert compiled(model) == before


MIXED = parsed("""
g (int64 m, int64[N] table, float[2] f, double d, uint8[3] u)
=> (float[2] f2, double d2, uint8[3] u2, bool b2, int64 k2, int64[M] picked, bool[M] signs) {
  yes = Constant<value = bool {1}>()
  f2, d2, u2, b2, k2, picked, signs = Loop(m, yes, f, d, u, yes, m) <
    body = b (int64 i, bool go, float[2] f0, double d0, uint8[3] u0, bool b0, int64 k0)
    => (bool on, float[2] f1, double d1, uint8[3] u1, bool b1, int64 k1, int64 pick, bool sign) {
      on = Identity(go)
      pick = Gather(table, i)
      f1 = Neg(f0)
      d1 = Sin(d0)
      u1 = Add(u0, u)
      b1 = Not(b0)
      k1 = Sub(k0, pick)
      sign = Less(k1, i)
    }
  >
}""")
TABLE = np.random.default_rng(0).integers(-(2**40), 2**40, 60)
CARRIED = np.float32([1.5, -0.0]), np.float64(0.1), np.uint8([1, 200, 255])


@pytest.mark.parametrize("backend", ["cpu", "opencl", "reference"], indirect=True)
def test_a_state_of_many_types(backend):
    model = assert_agrees(MIXED, *[(m, TABLE, *CARRIED) for m in (7, 60, 1)])
    assert "loop" in kernels(model, *map(np.asarray, (7, TABLE, *CARRIED)))


def test_an_index_out_of_range_in_a_step_is_an_error():
    with pytest.raises(fv.InputError, match="from -60 to 59, not 60"):
        fv.load(MIXED)(*map(np.asarray, (61, TABLE, *CARRIED)))


def test_a_step_that_is_not_taken_cannot_fail():
    content = parsed("""
    g (bool c, float[3] x, int64 k) => (float y) {
      zero = Constant<value_float = 0.0>()
      y = Loop("", c, zero) <body = b (int64 i, bool go, float a) => (bool on, float next) {
        next = Gather(x, k)
        on = Less(next, a)
      }>
    }""")
    model = assert_agrees(content, (False, X[0], 9), (True, X[0], 1))
    with pytest.raises(fv.InputError, match="not 9"):
        model(np.array(True), X[0], np.array(9))


UNARY = [
    "Tanh({0})",
    "Softmax<axis = 0>({0})",
    "LogSoftmax({0})",
    "CumSum({0}, one)",
    "Trilu({0})",
    "Where(go, {0}, x)",
    "Gather<axis = 1>({0}, order)",
    "LayerNormalization({0}, gains)",
    "MatMul({0}, w)",
]
BINARY = ["Add", "Mul", "Max", "Sub"]
SMALLER = ["ReduceMean({0}, ones)", "ReduceMax({0})", "Gather({0}, row)", "ReduceMin({0}, zeros)"]


def random_loop(random, width):
    """Two carried matrices, some operators between them, and a condition on the iteration."""
    names, lines = ["a", "b", "x"], []
    for number in range(random.integers(2, 8)):
        first, second = random.choice(names, 2)
        if random.random() < 0.4:
            lines.append(f"t{number} = " + random.choice(SMALLER).format(second))
            second = f"t{number}"
        is_unary, name = random.random() < 0.5, f"v{number}"
        binary = f"{random.choice(BINARY)}({first}, {second})"
        lines.append(f"{name} = {random.choice(UNARY).format(first) if is_unary else binary}")
        names.append(name)
    matrix, order = f"float[N, {width}]", ", ".join(map(str, random.permutation(width)))
    return parsed(f"""
    g (int64 m, int64 stop, {matrix} x, float[{width}, {width}] w, float[{width}] gains)
    => (float[] y, float[] z, float[] rows)
    <bool yes = {{1}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] ones = {{1}},
     int64[1] zeros = {{0}}, int64[{width}] order = {{{order}}}> {{
      y, z, rows = Loop(m, yes, x, x) <body = b (int64 i, bool go, {matrix} a, {matrix} b)
        => (bool on, float[] c, float[] d, float[] kept) {{
          on = Less(i, stop)
          row = Mod(i, two)
          {" ".join(lines)}
          c = Softsign({names[-1]})
          d = {random.choice(["Identity(a)", "Identity(b)", f"Softsign({names[-2]})"])}
          kept = Neg({random.choice(names)})
        }}>
    }}""")


@pytest.mark.parametrize("seed", range(4))
def test_random_steps(backend, seed):
    random = np.random.default_rng(seed)
    width = int(random.choice([2, 5, 16, 33]))
    content, weights = random_loop(random, width), (floats(width, width) / width, floats(width))
    model = fv.load(content)
    for most, stop, height in [(4, 9, 3), (9, 1, 2), (1, 0, 21)]:
        call = np.array(most), np.array(stop), floats(height, width), *weights
        for found, wanted in zip(model(*call), onnx_runtime(content, *call), strict=True):
            np.testing.assert_allclose(found, wanted, 1e-3, 1e-3, strict=True)
