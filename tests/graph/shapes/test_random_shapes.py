"""Random graphs over sequences of shapes, so that a missing guard shows as a wrong answer."""

import copy
import random
import sys

import numpy as np
import onnx
import pytest
from conftest import require_backend
from fences import fenced
from formats.onnx_builder import Builder, random_codes
from formats.onnx_models import declared, with_open_axes
from onnxruntime import GraphOptimizationLevel as Level
from onnxruntime import InferenceSession, SessionOptions
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import foveal as fv
from foveal import nn

REFUSALS = (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.RuntimeException)
SIDES = [0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 9, 17, 35]
MOST_ELEMENTS = 20_000
OPEN_END = 2**63 - 1


def random_calls(rng, count):
    """Pairs of arrays whose sides are often 0, 1 or equal."""
    data = np.random.default_rng(rng.getrandbits(32))
    for _ in range(count):
        a = rng.choice(SIDES)
        b = rng.choice([a, *rng.sample(SIDES, 3)])
        shapes = (a, b, 4), (rng.choice([a, a, a, 1]), rng.choice([b, b, 1, rng.choice(SIDES)]), 4)
        yield [data.standard_normal(shape, np.float32) for shape in shapes]


def session_for(content):
    options = SessionOptions()
    options.graph_optimization_level = Level.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return InferenceSession(content, options)


def results_of(session, call):
    """`None` if ONNX Runtime refuses these shapes."""
    try:
        return session.run(None, {"x0": call[0], "x1": call[1]})
    except REFUSALS:
        return None


class RandomGraph:
    """Grows by random steps. One is kept if ONNX Runtime can run it for most of the calls."""

    TOLERANCE = 1e-3

    def __init__(self, rng, calls):
        self.rng, self.calls, self.g = rng, calls, Builder()
        self.ranks = {self.g.input(array): 3 for array in calls[0]}

    def content(self, outputs, call=None):
        """With a `call`, the file fixes its shapes."""
        model = onnx.load_from_string(self.g.model(dict.fromkeys(outputs)))
        for output in model.graph.output:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        if call is None:
            return with_open_axes(model, [0, 1])
        for given, array in zip(model.graph.input, call, strict=True):
            given.CopyFrom(declared(given.name, array))
        return model.SerializeToString()

    def grow(self):
        before, x = copy.deepcopy(self.g), self.tensor()
        y = self.step(x)
        try:
            session = session_for(self.content([y]))
            found = [r[0] for c in self.calls if (r := results_of(session, c)) is not None]
        except REFUSALS:
            found = []
        is_usable = all(0 < a.ndim <= 5 and a.size <= MOST_ELEMENTS for a in found)
        if is_usable and 2 * sum(a.size > 0 for a in found) >= len(self.calls):
            self.ranks[y] = found[0].ndim
        else:
            self.g = before

    def step(self, x):
        return self.rng.choice(self.STEPS)(self, x, self.ranks[x])

    def tensor(self):
        names = list(self.ranks)
        return self.rng.choice([*names, *names[-1:] * 2 * len(names)])

    def side(self, x, axis):
        return self.g("Gather", self.g("Shape", x), [axis])

    def size(self, depth=2):
        """A vector of one integer, which is computed from shapes."""
        rng, g = self.rng, self.g
        if not depth or rng.random() < 0.4:
            x = self.tensor()
            return self.side(x, rng.randrange(self.ranks[x]))
        a, b = self.size(depth - 1), rng.choice([[1], [2], [3], None]) or self.size(depth - 1)
        kind = rng.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Where", "Float"])
        if kind == "Where":
            return g("Where", g(rng.choice(["Equal", "Less"]), a, b), self.size(0), a)
        if kind == "Float":
            scale = np.float32([rng.choice([0.5, 0.3, 2, 3])])
            scaled = g(rng.choice(["Mul", "Div", "Sub"]), g("Cast", a, to=1), scale)
            if rng.random() < 0.5:
                other = g("Cast", g("Max", b, [1]), to=1)
                scaled = g(rng.choice(["Mul", "Div", "Add", "Sub", "Min"]), scaled, other)
            return g("Cast", g(rng.choice(["Floor", "Ceil", "Round", "Identity"]), scaled), to=7)
        return g(kind, a, g("Max", b, [1]) if kind in ("Div", "Mod") else b)

    def number(self, *constants):
        return self.size() if self.rng.random() < 0.35 else [self.rng.choice(constants)]

    def joined(self, parts):
        return self.g("Concat", *parts, axis=0)

    def unary(self, x, rank):
        return self.g(self.rng.choice(["Relu", "Tanh", "Neg", "Softmax"]), x)

    def binary(self, x, rank):
        return self.g(self.rng.choice(["Add", "Mul", "Max"]), x, self.rng.choice([*self.ranks]))

    def transpose(self, x, rank):
        return self.g("Transpose", x, perm=self.rng.sample(range(rank), rank))

    def reshape(self, x, rank):
        rng = self.rng
        sides = [self.side(x, axis) for axis in range(rank)]
        if rng.random() < 0.4:
            rng.shuffle(sides)
        if rank > 1 and rng.random() < 0.6:
            at = rng.randrange(rank - 1)
            sides[at : at + 2] = [self.g("Mul", *sides[at : at + 2])]
        if rng.random() < 0.5:
            sides[rng.randrange(len(sides))] = [-1]
        if rng.random() < 0.4:
            sides.insert(rng.randint(0, len(sides)), self.number(1, 2))
        return self.g("Reshape", x, self.joined(sides), allowzero=int(rng.random() < 0.3))

    def slice(self, x, rank):
        start, stop = (
            self.number(0, 0, 1, 2, -1, -3),
            self.number(1, 3, -1, -2, OPEN_END, -OPEN_END),
        )
        axis, step = (
            self.rng.randrange(rank),
            self.rng.choice([1, 1, 1, 1, 2, 2, -1, -1, -2, OPEN_END]),
        )
        return self.g("Slice", x, start, stop, [axis], [step])

    def concatenate(self, x, rank):
        others = self.rng.choices([*self.ranks], k=self.rng.randint(1, 2))
        parts = self.rng.sample([x, *others], 1 + len(others))
        return self.g("Concat", *parts, axis=self.rng.randrange(rank))

    def pad(self, x, rank):
        widths = self.joined([self.number(0, 1, 2), self.g("Sub", self.number(1, 2, 4), [2])])
        mode = self.rng.choice(["constant", "constant", "edge"])
        return self.g("Pad", x, widths, None, [self.rng.randrange(rank)], mode=mode)

    def expand(self, x, rank):
        """As PyTorch exports it, with -1 for a side that stays."""
        sides = self.joined([self.number(-1, -1, 1) for _ in range(self.rng.randint(1, rank + 1))])
        return self.g("Expand", x, self.g("Where", self.g("Equal", sides, [-1]), [1], sides))

    def tile(self, x, rank):
        return self.g("Tile", x, self.joined([self.number(1, 1, 2) for _ in range(rank)]))

    def reduce(self, x, rank):
        kind = self.rng.choice(["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMean"])
        axes = self.rng.sample(range(rank), self.rng.randint(1, min(rank, 2)))
        return self.g(kind, x, axes, keepdims=self.rng.randrange(2))

    def product(self, x, rank):
        other = self.rng.choice([x, *self.ranks])
        *stack, row, column = range(max(self.ranks.get(other, rank), 2))
        other = self.g("Transpose", other, perm=[*stack, column, row])
        pairs = (x, other), (other, x), (x, self.weights(4, 6))
        return self.g("Tanh", self.g("MatMul", *self.rng.choice(pairs)))

    def convolve(self, x, rank):
        """The last axis becomes the channels."""
        rng, g, sides = self.rng, self.g, max(self.rng.choice([rank - 2, rank - 1]), 1)
        x = x if sides == rank - 2 else g("Unsqueeze", x, [0])
        x = g("Transpose", x, perm=[0, sides + 1, *range(1, sides + 1)])
        window, groups = rng.choice([1, 3]), rng.choice([1, 4])
        weights = self.weights(4, 4 // groups, *[window] * sides)
        how = {"pads": [rng.randrange(window)] * 2 * sides, "strides": [rng.randint(1, 2)] * sides}
        y = g("Conv", x, weights, group=groups, **how)
        return g("Transpose", y, perm=[0, *range(2, sides + 2), 1])

    def weights(self, *shape):
        return np.random.default_rng(self.rng.getrandbits(32)).random(shape, np.float32) - 0.5

    def add_positions(self, x, rank):
        g, first = self.g, self.number(0, 1)
        ends = first, g("Add", first, self.side(x, -1))
        places = g("Range", *(g("Squeeze", end, [0]) for end in ends), 1)
        return g("Add", x, g("Cast", places, to=1))

    def add_a_size(self, x, rank):
        return self.g("Add", x, self.g("Cast", self.size(), to=1))

    def split(self, x, rank):
        return self.rng.choice(self.g("Split", x, axis=-1, num_outputs=2, outputs=2))

    def gather(self, x, rank):
        index = self.rng.choice([0, -1, [0, -1], self.g("Sub", self.size(), [1])])
        return self.g("Gather", x, index, axis=self.rng.randrange(rank))

    def flatten(self, x, rank):
        return self.g("Flatten", x, axis=self.rng.randint(0, rank))

    def unsqueeze(self, x, rank):
        return self.g("Unsqueeze", x, [self.rng.randint(0, rank)])

    def mask(self, x, rank):
        ones = onnx.numpy_helper.from_array(np.ones(1, np.float32))
        filled = self.g("ConstantOfShape", self.g("Shape", x), value=ones)
        return self.g("Mul", x, self.g("Trilu", filled, self.g("Squeeze", self.number(0, 1), [0])))

    def along_an_axis(self, x, rank):
        g, axis = self.g, self.rng.randrange(rank)
        kind = self.rng.choice(["CumSum", "LogSoftmax", "LayerNormalization", "TopK"])
        if kind == "CumSum":
            return g(kind, x, axis, reverse=self.rng.randrange(2))
        if kind == "LayerNormalization":
            return g(kind, x, self.weights(4), epsilon=0.1)
        if kind == "TopK":
            count = g("Min", self.number(1, 2), self.side(x, axis))
            return g(kind, x, count, axis=axis, outputs=2)[0]
        return g(kind, x, axis=axis)

    def resample(self, x, rank):
        g, sides = self.g, max(rank - 2, 1)
        kind = self.rng.choice(["MaxPool", "AveragePool", "Resize", "Resize to a size"])
        if kind == "Resize to a size":
            sizes = self.joined([g("Shape", x, end=-1), self.size(1)])
            return g("Resize", x, None, None, sizes, mode=self.rng.choice(["nearest", "linear"]))
        if kind == "Resize":
            scales = np.float32([1, 1, *self.rng.choices([0.5, 1, 2], k=sides)])
            return g(kind, x, None, scales, mode=self.rng.choice(["nearest", "linear"]))
        return g(kind, x, kernel_shape=[3] * sides, pads=[1] * 2 * sides, strides=[2] * sides)

    def select_by_data(self, x, rank):
        """The length of the result depends on the contents of the first input."""
        g = self.g
        flags = g("Greater", g("ReduceMax", "x0", [1, 2], keepdims=0), np.float32(1.2))
        places = g("Reshape", g("NonZero", flags), [-1])
        axis = self.rng.randrange(rank)
        return g("Gather", x, g("Mod", places, g("Max", self.side(x, axis), [1])), axis=axis)

    def branch(self, x, rank):
        """The arms differ in shape, and the condition depends on either shapes or data."""
        g, axis = self.g, self.rng.randrange(rank)
        if self.rng.random() < 0.5:
            condition = g("Less", self.size(1), self.number(2, 3))
        else:
            condition = g("Less", g("ReduceSum", "x1", keepdims=0), np.float32(0))

        def arm(*operands):
            name = f"{condition} {len(operands)}"
            node = onnx.helper.make_node("Concat", operands, [name], axis=axis)
            result = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            return onnx.helper.make_graph([node], name, [], [result])

        return g("If", condition, then_branch=arm(x), else_branch=arm(x, x))

    STEPS = (
        *(unary, transpose, pad, expand, tile, product, convolve, add_positions, add_a_size),
        *(split, gather, flatten, unsqueeze, mask, along_an_axis, resample, select_by_data, branch),
        *(binary, reshape, slice, concatenate, reduce) * 3,
    )


class RandomQuantizedGraph(RandomGraph):
    """Each step lies between DequantizeLinear and QuantizeLinear, and has int8 weights."""

    TOLERANCE = 0.05
    """A float's last bit can tip a code. A missing guard does far worse."""

    def __init__(self, rng, calls):
        super().__init__(rng, calls)
        self.zero_point = rng.choice([np.int8(-3), np.uint8(120)])

    def requantized(self, x, scale):
        steps = np.float32(scale), self.zero_point
        return self.g("DequantizeLinear", self.g("QuantizeLinear", x, *steps), *steps)

    def step(self, x):
        rank, scale = self.ranks[x], self.rng.choice([0.0213, 0.0213, 0.0307])
        x = self.requantized(x, 0.0213) if x in ("x0", "x1") else x
        return self.requantized(self.rng.choice(self.STEPS)(self, x, rank), scale)

    def weights(self, *shape):
        codes = random_codes(np.random.default_rng(self.rng.getrandbits(32)), "i1", *shape, bits=7)
        return self.g("DequantizeLinear", codes, np.float32(0.0071))

    def integer_product(self, x, rank):
        """As dynamic quantization writes it. The range of `x` is found in each call."""
        g, data = self.g, np.random.default_rng(self.rng.getrandbits(32))
        codes, scale, zero_point = g("DynamicQuantizeLinear", x, outputs=3)
        if rank > 1 and self.rng.random() < 0.4:
            right = g("Transpose", codes, perm=[*range(rank - 2), rank - 1, rank - 2])
            sums = g("MatMulInteger", codes, right, zero_point, zero_point)
        else:
            sums = g("MatMulInteger", codes, random_codes(data, "i1", 4, 4, bits=7), zero_point)
        return g("Mul", g("Cast", sums, to=1), g("Mul", scale, np.float32(0.0071)))

    STEPS = (
        *RandomGraph.STEPS,
        *(RandomGraph.convolve, RandomGraph.product, RandomGraph.resample, integer_product) * 5,
    )


def placed(array):
    """Where the system allows, reading past its end stops the process."""
    return array if sys.platform == "win32" else fenced(array)


def outcome_of(model, call):
    """`None` if Foveal refuses these shapes."""
    try:
        return list(model.run({"x0": placed(call[0]), "x1": placed(call[1])}).values())
    except (fv.InputError, fv.ModelError):
        return None


def assert_close(results, expected, tolerance=RandomGraph.TOLERANCE):
    for result, wanted in zip(results, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(result, wanted, atol=tolerance * scale, strict=True)


def check_random_graph(seed, backend, kind=RandomGraph, *, is_shuffled=False):
    rng = random.Random(seed)
    graph = kind(rng, calls := list(random_calls(rng, 8)))
    wanted = rng.randint(4, 9)
    while len(graph.ranks) < wanted:
        graph.grow()
    made = list(graph.ranks)[2:]
    outputs = list(dict.fromkeys([made[-1], rng.choice(made)]))
    model = fv.load(graph.content(outputs), backends=backend, threads=1)
    oracle = session_for(graph.content(made))
    for call in rng.sample(calls, len(calls)) if is_shuffled else calls:
        results, every = outcome_of(model, call), results_of(oracle, call)
        # ONNX Runtime has no one rule for empty tensors, so those are left to the second check.
        if every is not None and all(each.size for each in (*call, *every)):
            assert_close(results, [every[made.index(name)] for name in outputs], kind.TOLERANCE)
        try:
            fixed = outcome_of(fv.load(graph.content(outputs, call), backends="reference"), call)
        except fv.ModelError:
            fixed = None
        assert (results is None) == (fixed is None)
        assert_close(results or [], fixed or [], kind.TOLERANCE)


@pytest.mark.parametrize(
    ("backend", "seed"),
    [*(("cpu", seed) for seed in range(12)), *(("opencl", seed) for seed in range(12, 14))],
)
def test_a_random_graph_is_right_for_each_shape(backend, seed):
    check_random_graph(seed, require_backend(backend))


@pytest.mark.parametrize(
    ("backend", "seed"), [*(("cpu", n) for n in range(110, 117)), ("opencl", 8)]
)
def test_a_random_quantized_graph_is_right_for_each_shape(backend, seed):
    check_random_graph(seed, require_backend(backend), RandomQuantizedGraph)


@pytest.mark.parametrize("seed", range(20, 23))
def test_stored_programs_are_right_for_shapes_in_another_order(seed, entry_folder):
    check_random_graph(seed, "cpu")
    assert any(entry_folder.iterdir())
    check_random_graph(seed, "cpu", is_shuffled=True)


def test_a_kernel_is_skipped_when_an_extent_that_can_only_be_1_or_0_is_0(backend):
    g = Builder()
    x = g.input(np.zeros((2, 4), np.float32))
    count = g("Mod", g("Shape", x, end=1), [2])
    y = g("Concat", g("Neg", g("Slice", x, [0], count, [0])), x, axis=0)
    loaded = fv.load(with_open_axes(g.finish(y)[0], [0]))
    for rows in (3, 2, 5, 4):
        x = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)
        np.testing.assert_array_equal(loaded(x), np.concatenate([-x[: rows % 2], x]))


def random_function(rng):
    """It takes the module that has `sum` and `concatenate`: NumPy or `foveal.nn`."""

    def subscript(axis):
        taken = slice(*rng.choices([None, None, 0, 1, 2, -1, -2], k=2), rng.choice([1, 1, 2, -1]))
        return (*[slice(None)] * axis, taken)

    def random_step():
        axis, order, cut = rng.randrange(3), rng.sample(range(3), 3), subscript(rng.randrange(3))

        def assigned(xp, x, y):
            x = x.copy()
            x[cut] = x[cut] * 2 + 1
            return x

        steps = [
            assigned,
            lambda xp, x, y: x[cut],
            lambda xp, x, y: x[: len(x) // 2 + 1, x.shape[1] // 3 :],
            lambda xp, x, y: x.transpose(order),
            lambda xp, x, y: x.reshape([x.shape[each] for each in order]),
            lambda xp, x, y: x.reshape(x.shape[0] * x.shape[1], 1, x.shape[2]),
            lambda xp, x, y: x - xp.sum(x, axis, keepdims=True) / 8,
            lambda xp, x, y: x * y,
            lambda xp, x, y: x / (x.shape[axis] + 1),
            lambda xp, x, y: x + np.arange(x.shape[2], dtype=np.float32),
            lambda xp, x, y: -x if x.shape[0] > x.shape[1] else x,
            lambda xp, x, y: x @ x.transpose(0, 2, 1) / 8,
            lambda xp, x, y: xp.concatenate([x, x * 2], axis),
            lambda xp, x, y: xp.concatenate([y, x], 1),
            lambda xp, x, y: xp.pad(x, [(1, len(y)), (0, 0), (2, 0)]),
        ]
        return rng.choice(steps)

    steps = [random_step() for _ in range(rng.randint(2, 5))]

    def function(xp, x, y):
        for step in steps:
            x = step(xp, x, y)
        return x + 1

    return function


def check_random_function(seed, backend):
    rng = random.Random(seed)
    function = random_function(rng)
    jitted = fv.jit(lambda x, y: function(nn, x, y), backends=backend, threads=1)
    for call in random_calls(rng, 10):
        try:
            expected = function(np, *call)
        except ValueError:
            with pytest.raises(fv.InputError):
                jitted(*call)
        else:
            assert_close([jitted(*call)], [expected])


@pytest.mark.parametrize(("backend", "seed"), [*(("cpu", n) for n in range(6)), ("opencl", 6)])
def test_a_random_function_is_right_for_each_shape(backend, seed):
    check_random_function(seed, require_backend(backend))
