"""Operators on indices, sums and orders, with open axes and with counts that data decides."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from formats.onnx_builder import Builder
from formats.onnx_models import onnx_runtime, with_open_axes
from formats.tflite_models import Result, Sketch, litert, options, outputs_of

import foveal as fv

SHAPES = [(3, 40), (1, 1), (2, 2), (5, 5), (1, 32), (4, 33), (2, 1100), (7, 1), (1, 129)]


def matrices(shapes=SHAPES):
    """Their elements repeat, so that orders have ties to break."""
    random = np.random.default_rng(0)
    return [np.float32(random.integers(-20, 20, shape)) / 4 for shape in shapes]


def opened(build, example, opset=21, axes=None):
    """The model that `build(g, *inputs)` writes, with the `axes` of each input left open."""
    g = Builder(opset)
    outputs = build(g, *map(g.input, example))
    return with_open_axes(g.finish(*np.atleast_1d(outputs))[0], axes)


def assert_first_call_serves_all(content, calls, traces, oracle=onnx_runtime):
    """Returns how many parts the first call traced."""
    model, counts = fv.load(content, threads=1), []
    for inputs in calls:
        results = model.run({spec.name: x for spec, x in zip(model.inputs, inputs, strict=True)})
        for result, wanted in zip(results.values(), oracle(content, *inputs), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4, strict=True)
        counts.append(len(traces))
    assert counts == counts[:1] * len(calls)
    return counts[0]


def extent(g, x, axis):
    return g("Gather", g("Shape", x), axis)


def columns(g, x):
    """An index along the last axis for each element, some of them negative."""
    whole = g("Cast", g("Mul", x, np.float32(4)), to=onnx.TensorProto.INT64)
    return g("Mod", whole, extent(g, x, 1), fmod=1)


def positions(g, x):
    return g("Mod", g("Unsqueeze", columns(g, x), [2]), g("Shape", x))


def float_range(g, x):
    end = g("Cast", extent(g, x, 1), to=onnx.TensorProto.FLOAT)
    return g("Range", np.float32(-0.5), end, np.float32(0.75))


def relative_positions(g, x):
    """A window of 9 entries, cut or filled up to one for each distance between two columns."""
    margin = g("Sub", extent(g, x, [1]), [5])
    return g("Pad", np.arange(9, dtype=np.float32), g("Concat", margin, margin, axis=0))


OPEN = {
    "relative_positions": relative_positions,
    "cumsum": lambda g, x: [g("CumSum", x, 1), g("CumSum", x, 0, exclusive=1, reverse=1)],
    "top_k": lambda g, x: g("TopK", x, g("Min", extent(g, x, [1]), [6]), outputs=2),
    "sort": lambda g, x: g("TopK", x, extent(g, x, [0]), axis=0, largest=0, outputs=2),
    "scatter_elements": lambda g, x: g("ScatterElements", x, columns(g, x), g("Neg", x), axis=1),
    "scatter_nd": lambda g, x: g("ScatterND", x, positions(g, x), x, reduction="add"),
    "gather_elements": lambda g, x: g("GatherElements", x, columns(g, x), axis=1),
    "spectrogram": lambda g, x: g("STFT", g("Pad", x, [0, 0, 0, 7]), 3, None, 8),
    "gather_nd": lambda g, x: g("GatherND", x, positions(g, x)),
    "einsum": lambda g, x: g("Einsum", x, g("Abs", x), equation="ik,jk->ij"),
    "norms": lambda g, x: [g("LpNormalization", x), g("LogSoftmax", x), g("Hardmax", x)],
    "reductions": lambda g, x: [g(name, x, [1]) for name in ("ReduceMean", "ReduceLogSumExp")],
    "arg_max": lambda g, x: g("ArgMax", x, axis=1, select_last_index=1),
    "one_hot": lambda g, x: g(
        "OneHot", g("ArgMin", x, axis=1), extent(g, x, 1), np.float32([0, 1])
    ),
    "trilu": lambda g, x: g("Trilu", x, -1),
    "float_range": float_range,
    "noise": lambda g, x: g("RandomUniformLike", x, low=2.0, high=2.0),
    "fourier": lambda g, x: g("DFT", g("Expand", g("Unsqueeze", x, [2, 3]), [6, 1]), onesided=1),
}


@pytest.mark.parametrize("name", OPEN)
def test_open_axes_are_traced_once(name, traces):
    calls = [[x] for x in matrices()]
    assert assert_first_call_serves_all(opened(OPEN[name], calls[0]), calls, traces) == 1


def test_a_sort_and_a_scan_of_open_length_on_each_back_end(backend, traces):
    calls = [[x] for x in matrices([(3, 40), (1, 1), (2, 1100)])]
    content = opened(lambda g, x: [*OPEN["top_k"](g, x), g("CumSum", x, 1)], calls[0])
    assert_first_call_serves_all(content, calls, traces)


def test_attention_follows_a_cache_that_starts_empty(traces):
    random = np.random.default_rng(1)

    def call(new, past):
        shapes = [(1, 4, new, 8), *[(1, 2, new, 8)] * 2, *[(1, 2, past, 8)] * 2]
        return [random.standard_normal(shape, np.float32) for shape in shapes]

    def attend(g, q, k, v, *cache):
        return g("Attention", q, k, v, None, *cache, is_causal=1, outputs=3)

    calls = [call(*each) for each in [(5, 0), (1, 5), (1, 6), (3, 3), (1, 0), (1, 1), (2, 70)]]
    content = opened(attend, calls[1], opset=23, axes=[2])
    assert assert_first_call_serves_all(content, calls, traces) == 1


def chosen(g, x):
    return g("GatherND", x, places(g, x))


def places(g, x):
    return g("Transpose", g("NonZero", g("Greater", x, np.float32(0))))


def masked_assignment(g, x):
    """As PyTorch exports `x[mask] = -x[mask]`."""
    mask = g("Greater", x, np.float32(0))
    read, written = (g("Transpose", g("NonZero", mask)) for _ in range(2))
    return g("ScatterND", x, written, g("Neg", g("GatherND", x, read)))


def rows(g, x):
    return g("Compress", x, g("Greater", g("ReduceMax", x, [1], keepdims=0), np.float32(0)), axis=0)


def selected_twice(g, x):
    first = chosen(g, x)
    return g("Compress", first, g("Greater", first, np.float32(1)))


def totals(g, x):
    values = chosen(g, x)
    return [g(name, values) for name in ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceL2")]


def computed_top_k(g, x):
    positive = g("Cast", g("Greater", x, np.float32(0)), to=onnx.TensorProto.INT64)
    k = g("Reshape", g("ReduceSum", positive), [1])
    return g("TopK", g("Reshape", x, [-1]), k, outputs=2)


def computed_range(g, x):
    return g("Range", np.float32(0), g("ReduceMax", x, keepdims=0), np.float32(0.3))


COUNTED = {
    "places": (places, 2),
    "masked_assignment": (masked_assignment, 2),
    "rows": (lambda g, x: g("Softmax", rows(g, x)), 2),
    "selected_twice": (selected_twice, 3),
    "totals": (totals, 2),
    "running": (lambda g, x: g("CumSum", chosen(g, x), 0), 2),
    "unique": (lambda g, x: g("Unique", x, outputs=4), 2),
    "computed_top_k": (computed_top_k, 2),
    "computed_range": (computed_range, 2),
}


def with_counts(first):
    """Matrices with so many positive elements. The counts include 0, 1 and every element."""
    random = np.random.default_rng(first)
    for shape, count in [((3, 9), first), ((3, 9), 5), ((1, 1), 0), ((1, 1), 1), ((4, 4), 16),
                         ((4, 4), 0), ((2, 70), 1), ((2, 70), 90)]:  # fmt: skip
        signs = np.where(random.permutation(np.prod(shape)) < count, 1, -1).reshape(shape)
        yield [np.float32(signs * random.integers(1, 9, shape)) / 4]


@pytest.mark.parametrize("first", [0, 1, 7])
@pytest.mark.parametrize("name", COUNTED)
def test_any_count_flows_through_the_same_parts(name, first, traces):
    (build, parts), calls = COUNTED[name], list(with_counts(first))
    assert assert_first_call_serves_all(opened(build, calls[1]), calls, traces) == parts


def test_an_index_out_of_range_is_found_at_any_count():
    def scatter(g, x):
        indices = g("Cast", chosen(g, x), to=onnx.TensorProto.INT64)
        return g("ScatterElements", np.zeros(3, np.float32), indices, chosen_ones(g, indices))

    def chosen_ones(g, indices):
        return g("Expand", np.float32(1), g("Shape", indices))

    model = fv.load(opened(scatter, [np.float32([[1, 2]])]))
    np.testing.assert_array_equal(model(np.float32([[-1, -2]])), [0, 0, 0])
    np.testing.assert_array_equal(model(np.float32([[-1, 2]])), [0, 0, 1])
    with pytest.raises(fv.InputError, match=r"scatter_elements.*from -3 to 2, not 3"):
        model(np.float32([[1, 3]]))


@pytest.mark.parametrize("first", [0, 1, 7])
def test_a_detector_filters_suppresses_and_gathers_any_number_of_boxes(first, traces):
    random = np.random.default_rng(first)

    def detect(g, boxes, scores):
        passes = g("Greater", scores, np.float32(0))
        boxes, scores = (g("Compress", each, passes, axis=0) for each in (boxes, scores))
        batch = g("Unsqueeze", boxes, [0]), g("Unsqueeze", scores, [0, 1])
        kept = g("Gather", g("NonMaxSuppression", *batch, [10], np.float32([0.3])), 2, axis=1)
        return [g("Gather", boxes, kept), g("Gather", scores, kept)]

    def call(boxes, passing):
        scores = np.float32(passing - random.permutation(boxes))
        return [random.random((boxes, 4), np.float32), scores]

    calls = [call(*each) for each in [(9, first), (9, 4), (1, 0), (1, 1), (4, 4), (90, 60), (5, 0)]]
    content = opened(detect, calls[1], axes=[0])
    assert assert_first_call_serves_all(content, calls, traces) == 3


def litert_results(content, *inputs):
    return outputs_of(litert(content, *inputs))


def tflite_where(sketch, x):
    mask = sketch.operator("GREATER", [x, sketch.constant(np.float32([0]))], None, [Result(bool)])
    found = sketch.operator("WHERE", [mask], None, [Result(np.int64)])
    sketch.operator("GATHER_ND", [x, found])


def tflite_top_k(sketch, x):
    shape = sketch.operator(
        "SHAPE", [x], options("Shape", outType=schema.TensorType.INT32), [Result(np.int32)]
    )
    k = sketch.operator(
        "GATHER", [shape, sketch.constant(1)], options("Gather"), [Result(np.int32)]
    )
    sketch.operator("TOPK_V2", [x, k], None, [Result(), Result(np.int32)])


def tflite_cumsum(sketch, x):
    sketch.operator("CUMSUM", [x, sketch.constant(1)], options("Cumsum", reverse=True))


@pytest.mark.parametrize("build", [tflite_where, tflite_top_k, tflite_cumsum])
def test_tflite_follows_open_axes_and_counts(build, traces):
    sketch, calls = Sketch(), list(with_counts(3))
    x = sketch.input(calls[0][0])
    sketch.graph.tensors[x].shapeSignature = [-1, -1]
    build(sketch, x)
    assert_first_call_serves_all(sketch.content(), calls, traces, litert_results)
