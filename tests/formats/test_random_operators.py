"""The random operators of both formats: their distributions, and when their numbers repeat."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from formats.onnx_models import declared, float_output, graph_model
from formats.tflite_models import Result, Sketch, litert, operator_sketch, options, outputs_of
from onnx import TensorProto, helper
from onnx.helper import make_node
from scipy import special, stats

import foveal as fv
from foveal.core.dtypes import FLOAT32
from foveal.graph.build import apply
from foveal.ops.nn import randomness

COUNT = 20_000
X = np.zeros(64, np.float32)
LEAST_P = 1e-3


def onnx_file(*nodes, x=X, outputs=("y",), dtype=np.float32, constants=(), shape=None):
    results = [declared(name, np.zeros((), dtype)) for name in outputs]
    for result in results:
        result.type.tensor_type.ClearField("shape")
    return graph_model(nodes, [declared("x", x, shape)], results, constants).SerializeToString()


def noise(**attributes):
    return onnx_file(make_node("RandomUniformLike", ["x"], ["y"], **attributes))


def runs(model, count=3):
    return np.stack([model(X) for _ in range(count)])


def all_differ(rows):
    return len({row.tobytes() for row in rows}) == len(rows)


def test_the_generator_is_philox_as_litert_has_it():
    table, shape = options("Random", seed=123456789, seed2=987654321), np.int32([400])
    sketch = operator_sketch("RANDOM_UNIFORM", shape, table=table)
    (expected,) = outputs_of(litert(sketch.content(), shape))
    stream = np.uint64([table.seed, table.seed2])
    # LiteRT makes an element of each word of a block, and Foveal of the first.
    assert np.array_equal(apply(randomness.uniform, stream, [100], FLOAT32).data, expected[::4])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("like", ["", "Like"])
@pytest.mark.parametrize(
    ("operator", "attributes", "distribution"),
    [
        ("RandomNormal", {"mean": 3.0, "scale": 0.5}, stats.norm(3, 0.5)),
        ("RandomUniform", {"low": -2.0, "high": 6.0}, stats.uniform(-2, 8)),
    ],
)
def test_distributions(backend, operator, attributes, distribution, like, dtype):
    x = np.zeros((COUNT // 100, 100), dtype)
    kind = {} if like else {"shape": x.shape, "dtype": helper.np_dtype_to_tensor_dtype(x.dtype)}
    node = make_node(operator + like, ["x"] if like else [], ["y"], **attributes, **kind)
    y = fv.load(onnx_file(node, x=x, dtype=dtype), backends=backend, seed=1)(x)
    assert (y.shape, y.dtype) == (x.shape, dtype)
    flat = y.ravel().astype(float)
    assert stats.kstest(flat, distribution.cdf).pvalue > LEAST_P
    assert stats.pearsonr(flat[1:], flat[:-1]).pvalue > LEAST_P


def test_the_upper_end_is_never_reached():
    node = make_node("RandomUniform", [], ["y"], shape=[COUNT], dtype=TensorProto.FLOAT16)
    assert fv.load(onnx_file(node, dtype=np.float16), seed=0)(X).max() < 1


def test_bernoulli(backend):
    x = np.tile(np.float32([0, 0.25, 1]), (COUNT, 1))
    node = make_node("Bernoulli", ["x"], ["y"], dtype=TensorProto.BOOL, seed=2.0)
    never, sometimes, always = fv.load(onnx_file(node, x=x, dtype=bool), backends=backend)(x).T
    assert not never.any() and always.all()
    assert stats.binomtest(int(sometimes.sum()), COUNT, 0.25).pvalue > LEAST_P


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_multinomial(backend, kind):
    x = np.float32([[-np.inf, 0, 1, -2], [-np.inf, 2**24, 2**24 + 2, 2**24]])
    if kind == "onnx":
        node = make_node("Multinomial", ["x"], ["y"], sample_size=COUNT)
        content = onnx_file(node, x=x, dtype=np.int32)
    else:
        content = operator_sketch("MULTINOMIAL", x, COUNT, results=[Result("int64")]).content()
    for row, logits in zip(fv.load(content, backends=backend, seed=3)(x), x, strict=True):
        masked, *counts = np.bincount(row, minlength=4)
        expected = special.softmax(logits[1:].astype(float)) * COUNT
        assert masked == 0 and stats.chisquare(counts, expected).pvalue > LEAST_P


@pytest.mark.parametrize(
    ("operator", "distribution"),
    [("RANDOM_UNIFORM", "uniform"), ("RANDOM_STANDARD_NORMAL", "norm")],
)
def test_tflite_distributions_and_seeds(operator, distribution):
    shape = np.int32([COUNT])
    first, again, other = (
        fv.load(operator_sketch(operator, shape, table=options("Random", seed2=n)).content())(shape)
        for n in (1, 1, 2)
    )
    assert stats.kstest(first, distribution).pvalue > LEAST_P
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_seed_gives_the_same_runs_on_every_back_end(backend):
    expected = runs(fv.load(noise(), backends="reference", seed=7))
    for threads in (1, 2):
        model = fv.load(noise(), backends=backend, threads=threads, seed=7)
        model.compile(X)
        assert np.array_equal(runs(model), expected)
    model.reset_state()
    assert np.array_equal(np.asarray(model(fv.to_device(X, backend))), expected[0])
    assert all_differ([*expected, *runs(fv.load(noise(), backends=backend, seed=8))])


def test_a_node_s_own_seed_wins():
    expected = runs(fv.load(noise(seed=0.5)))
    assert np.array_equal(runs(fv.load(noise(seed=0.5), seed=9)), expected)
    assert all_differ([*expected, *runs(fv.load(noise(seed=0.25)))])


def test_without_a_seed_neither_the_cache_nor_a_copy_repeats_a_run(entry_folder):
    models = [fv.load(noise()), fv.load(noise())]
    models.append(pickle.loads(pickle.dumps(models[0])))
    assert all_differ([row for model in models for row in runs(model)])


def test_a_copy_of_a_seeded_model_goes_on_where_it_was():
    model = fv.load(noise(), seed=1)
    model(X)
    assert np.array_equal(runs(pickle.loads(pickle.dumps(model))), runs(model))


def test_threads_share_out_the_runs_of_a_seed():
    model = fv.load(noise(), seed=4)
    with ThreadPoolExecutor(4) as pool:
        drawn = {y.tobytes() for y in pool.map(model, [X] * 40)}
    assert drawn == {y.tobytes() for y in runs(fv.load(noise(), seed=4), 40)}


def test_equal_nodes_and_calls_of_one_function_draw_apart():
    body = [make_node("RandomNormalLike", ["a"], ["b"])]
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
    nodes = [make_node("RandomUniformLike", ["x"], [name]) for name in "pq"]
    nodes += [make_node("Noise", ["x"], [name], domain="own") for name in "rs"]
    model = graph_model(nodes, [declared("x", X)], list(map(float_output, "pqrs")))
    model.functions.append(helper.make_function("own", "Noise", ["a"], ["b"], body, opsets[:1]))
    model.opset_import.append(opsets[1])
    assert all_differ(fv.load(model.SerializeToString())(X))


def test_each_iteration_draws_anew_whether_unrolled_or_not(entry_folder):
    flag = np.array(True)
    nodes = [make_node("RandomUniformLike", ["x"], ["row"]), make_node("Identity", ["c"], ["d"])]
    inputs = [declared("i", np.array(0)), declared("c", flag)]
    body = helper.make_graph(nodes, "body", inputs, [declared("d", flag), float_output("row")])
    loop = make_node("Loop", ["n", ""], ["y"], body=body)
    short, long, restored = (
        fv.load(onnx_file(loop, constants={"n": np.array(n)}), seed=5) for n in (3, 50, 50)
    )
    rows = long(X)
    assert all_differ([*rows, *long(X)])
    assert np.array_equal(short(X), rows[:3]) and np.array_equal(restored(X), rows)


def test_each_turn_of_a_tflite_loop_draws_anew():
    main = Sketch()
    test, body = main.subgraph(), main.subgraph()
    count, _ = test.input(np.int32(0)), test.input(X)
    test.operator("LESS", [count, test.constant(100)], results=[Result("bool")])
    count, total = body.input(np.int32(0)), body.input(X)
    drawn = body.operator("RANDOM_STANDARD_NORMAL", [body.constant([X.size])])
    count = body.operator("ADD", [count, body.constant(1)], results=[Result("int32")])
    body.graph.outputs = [count, body.operator("ADD", [total, drawn])]
    table = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    main.operator("WHILE", [main.constant(0), main.input(X)], table, [Result("int32"), Result()])
    _, sums = fv.load(main.content(), seed=6)(X)
    assert stats.kstest(sums, stats.norm(0, 10).cdf).pvalue > LEAST_P


def test_changing_shapes_give_the_numbers_of_fixed_ones(backend):
    content = onnx_file(make_node("RandomUniformLike", ["x"], ["y"]), shape=["n", 3, "m"])
    model, oracle = (fv.load(content, backends=each, seed=1) for each in (backend, "reference"))
    for shape in [(1, 3, 20), (2, 3, 37), (5, 3, 9), (4, 3, 70), (0, 3, 2)]:
        x = np.zeros(shape, np.float32)
        assert np.array_equal(model(x), oracle(x))


def test_jit_draws_what_plain_calls_would():
    model = fv.load(noise(), seed=7)
    doubled = fv.jit(lambda x: model(x) * 2)
    doubled.explain(X)
    np.testing.assert_array_equal(runs(doubled), runs(fv.load(noise(), seed=7)) * 2)
