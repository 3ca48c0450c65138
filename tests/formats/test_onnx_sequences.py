"""Sequences of tensors, against ONNX Runtime and ONNX's own node cases."""

import numpy as np
import onnx
import pytest
from formats.onnx_builder import Builder, traced_graph
from formats.onnx_models import declared
from formats.samples import floats
from formats.test_onnx_control import assert_agrees, parsed
from onnx import helper

import foveal as fv
from benchmarks.conformance import node_cases

X = floats(4, 6)


def assert_built_model_agrees(builder, *outputs):
    with fv.options(backends="reference"):
        for result, expected in builder.results(*outputs):
            np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_edits(seed):
    random, add = np.random.default_rng(seed), Builder()
    x = add.input(X)
    split = [None, np.int64(2), np.int32(4), np.int64([1, 0, 5])][seed % 4]
    parts = add("SplitToSequence", x, split, axis=-1)
    count = [6, 3, 2, 3][seed % 4]
    for _ in range(6):
        if count > 1 and random.random() < 0.5:
            position = random.choice([None, random.integers(-count, count)])
            parts, count = add("SequenceErase", parts, position), count - 1
        else:
            item = add("Neg", add("SequenceAt", parts, random.integers(-count, count)))
            position = random.choice([None, random.integers(-count, count + 1)])
            parts, count = add("SequenceInsert", add("Identity", parts), item, position), count + 1
    assert_built_model_agrees(
        add, add("ConcatFromSequence", parts, axis=1), add("SequenceLength", parts)
    )


@pytest.mark.parametrize("split", [None, np.int64(1), np.int64([1, 1, 1, 1])])
def test_where_keepdims_applies(split):
    add = Builder()
    parts = add("SplitToSequence", add.input(X), split, keepdims=0)
    assert_built_model_agrees(add, add("SequenceAt", parts, np.int64(1)))


UNBIND_AND_STACK = """
g (float[N, M] x) => (float[M, N] y) {
  rows = SplitToSequence<axis = 0, keepdims = 0>(x)
  y = ConcatFromSequence<axis = -1, new_axis = 1>(rows)
}"""


def test_only_the_length_of_a_sequence_is_specialised(traces):
    model = assert_agrees(parsed(UNBIND_AND_STACK), [X], [X[:, :5]], backends="cpu")
    count = len(traces)
    np.testing.assert_array_equal(model(X[:, :3]), X[:, :3].T)
    assert len(traces) == count
    np.testing.assert_array_equal(model(X[:2]), X[:2].T)


def test_sequences_leave_no_node():
    graph = traced_graph(parsed(UNBIND_AND_STACK), X)
    assert not any("sequence" in node.operator.name for node in graph.nodes)


def picking(split):
    return parsed(f"""
    g (float[4, 6] x, int64 at) => (float[N, 6] y) <int64[2] sizes = {{1, 3}}> {{
      parts = SplitToSequence(x {split})
      y = SequenceAt(parts, at)
    }}""")


@pytest.mark.parametrize(("split", "programs"), [("", 1), (", sizes", 2)])
def test_a_position_from_an_input(backend, split, programs):
    model = assert_agrees(picking(split), [X, 0], [X, 1], [X, -1])
    assert len(model.programs(X, np.array(0))) == programs
    with pytest.raises(fv.InputError):
        model(X, np.array(4))


def test_a_sequence_outlives_a_graph_break_and_passes_a_branch_and_a_function(backend):
    content = parsed("""
    g (float[4, 6] x) => (float[N, 6] y) {
      h = Sin(x)
      parts = SplitToSequence(h)
      total = ReduceSum<keepdims = 0>(h)
      zero = Constant<value_float = 0.0>()
      positive = Greater(total, zero)
      edited = If(positive) <
        then_branch = a () => (seq(float[N, 6]) r) { r = SequenceInsert(parts, x) },
        else_branch = b () => (seq(float[N, 6]) r) { r = local.Pop(parts) }
      >
      y = ConcatFromSequence<axis = 0>(edited)
    }
    <domain: "local", opset_import: ["": 20]>
    Pop (given) => (rest) { rest = SequenceErase(given) }""")
    assert_agrees(content, [X], [-X])


def appending(goes_on="Identity(go)", position=""):
    """A recurrent layer as TorchScript writes it: a loop that appends each state to a list."""
    return parsed(f"""
    g (float[T, 6] x) => (float[T, 6] y) <bool yes = {{1}}, float[6] zeros = {{0,0,0,0,0,0}}> {{
      rows = SplitToSequence<keepdims = 0>(x)
      count = SequenceLength(rows)
      none = SequenceEmpty()
      last, states = Loop(count, yes, zeros, none) <
        body = b (int64 i, bool go, float[6] h, seq(float[6]) before)
        => (bool on, float[6] next, seq(float[6]) after) {{
          row = SequenceAt(rows, i)
          sum = Add(h, row)
          next = Tanh(sum)
          after = SequenceInsert(before, next {position})
          most = ReduceMax<keepdims = 0>(next)
          zero = Constant<value_float = 0.0>()
          on = {goes_on}
        }}
      >
      y = ConcatFromSequence<axis = 0, new_axis = 1>(states)
    }}""")


def test_a_loop_that_appends_is_unrolled_at_any_count():
    assert_agrees(appending(), [X], [floats(40, 6)], backends="reference")


def test_data_may_end_a_loop_that_appends(backend):
    assert_agrees(appending("Greater(most, zero)"), [abs(X)], [-abs(X)], [X])


def test_any_other_length_that_data_decides_is_refused():
    with pytest.raises(fv.UnsupportedError, match="only by one append in each iteration"):
        fv.load(appending("Greater(most, zero)", ", i"), backends="reference")(X)


def test_a_loop_with_a_graph_break_appends_tensors_of_many_shapes(backend):
    """`repeat_interleave` as PyTorch writes it, with a total beside it."""
    content = parsed("""
    g (float[4, 6] x, int64[4] repeats, int64 count) => (float[N, 6] y, float[4, M] total)
    <bool yes = {1}, int64[1] one = {1}> {
      rows = SplitToSequence(x)
      counts = SplitToSequence(repeats)
      first = SequenceConstruct(x)
      start = ReduceSum(x, one)
      parts, total = Loop(count, yes, first, start) <
        body = b (int64 i, bool go, seq(float[N, 6]) before, float[4, M] sum)
        => (bool on, seq(float[N, 6]) after, float[4, M] next) {
          row = SequenceAt(rows, i)
          n = SequenceAt(counts, i)
          shape = Concat<axis = 0>(n, one)
          repeated = Expand(row, shape)
          after = SequenceInsert(before, repeated)
          next = Add(sum, row)
          on = Identity(go)
        }
      >
      y = ConcatFromSequence<axis = 0>(parts)
    }""")
    assert_agrees(content, [X, [2, 0, 1, 3], 4], [X, [1, 4, 2, 2], 4], [X, [1, 1, 1, 1], 0])


@pytest.mark.parametrize("count", [0, 3, 50])
def test_a_loop_carries_and_captures_sequences_of_one_length(backend, count):
    content = parsed("""
    g (float[4, 6] x, int64 count) => (float[2, 6] y, float[N] peaks)
    <bool yes = {1}, int64 zero = {0}, int64 four = {4}, float bound = {30}> {
      rows = SplitToSequence<keepdims = 0>(x)
      a = SequenceAt(rows, zero)
      pair = SequenceConstruct(a, a)
      last, peaks = Loop(count, yes, pair) <
        body = b (int64 i, bool go, seq(float[6]) before)
        => (bool on, seq(float[6]) after, float peak) {
          at = Mod(i, four)
          row = SequenceAt(rows, at)
          old = SequenceAt(before, zero)
          step = Abs(row)
          new = Add(old, step)
          rest = SequenceErase(before, zero)
          after = SequenceInsert(rest, new)
          peak = ReduceMax<keepdims = 0>(new)
          on = Less(peak, bound)
        }
      >
      y = ConcatFromSequence<axis = 0, new_axis = 1>(last)
    }""")
    assert_agrees(content, [X, count], [X * 9, count])


@pytest.mark.parametrize("body", ["r = Add(row, w)", "f = Greater(row, w) r = Compress(x, f)"])
def test_sequence_map(body):
    content = parsed(f"""
    g (float[N, 6] rows, float[6] x) => (float[M] y, float[N, 6] z) {{
      parts = SplitToSequence<keepdims = 0>(rows)
      first, second = SequenceMap(parts, x) <
        body = b (float[6] row, float[6] w) => (float[K] r, float[6] s) {{ {body} s = Neg(row) }}
      >
      y = ConcatFromSequence<axis = 0>(first)
      z = ConcatFromSequence<axis = 0, new_axis = 1>(second)
    }}""")
    assert_agrees(content, [X, X[1]], [floats(35, 6), X[1]], backends="reference")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(s)", "Relu.*a sequence in place of a tensor"),
        ("y = Identity(s)", "an output.*a sequence in place of a tensor"),
        ("y = SequenceAt(x, two)", "needs a sequence"),
        ("y = SequenceAt(s, two)", "position 2 is out of range for 1 tensors"),
        ("t = SequenceInsert(s, two) y = SequenceAt(t, two)", "cannot hold float32 and int64"),
        ("t = SequenceErase(s) y = ConcatFromSequence<axis = 0>(t)", "the sequence is empty"),
    ],
)
def test_misuse(nodes, message):
    text = (
        f"g (float[2] x) => (float[2] y) <int64 two = {{2}}> {{s = SequenceConstruct(x) {nodes}}}"
    )
    with pytest.raises((fv.ModelError, fv.UnsupportedError), match=message):
        fv.load(parsed(text))


def test_a_sequence_cannot_leave_a_function_with_a_graph_break():
    content = parsed("""
    g (float[6] x) => (int64[N, M] y) { s = local.Found(x)  y = ConcatFromSequence<axis = 0>(s) }
    <domain: "local", opset_import: ["": 20]>
    Found (x) => (s) { places = NonZero(x)  s = SequenceConstruct(places) }""")
    with pytest.raises(fv.UnsupportedError, match=r"holds a graph break.*a sequence in place"):
        fv.load(content, backends="reference")(X[0])


def test_a_sequence_cannot_enter_or_leave_a_model():
    with pytest.raises(
        fv.UnsupportedError, match=r"input with type sequence.*output with type seq"
    ):
        fv.load(parsed("g (seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }"))


def with_items_for_sequences(case):
    """A case's model, feed and results, with an input or output for each item of a sequence."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, (given, wanted), feed, expected = model.graph, case.data_sets[0], {}, {}
    for name, value in zip([each.name for each in graph.input], given, strict=True):
        if not isinstance(value, list):
            feed[name] = np.asarray(value)
            continue
        feed |= (items := {f"{name}.{at}": np.asarray(x) for at, x in enumerate(value)})
        maker = "SequenceConstruct" if items else "SequenceEmpty"
        graph.node.insert(0, helper.make_node(maker, items, [name]))
    for name, value in zip([each.name for each in graph.output], wanted, strict=True):
        if not isinstance(value, list):
            expected[name] = value
            continue
        expected[f"{name}.length"] = np.array(len(value))
        graph.node.append(helper.make_node("SequenceLength", [name], [f"{name}.length"]))
        for at, x in enumerate(value):
            expected[item := f"{name}.{at}"] = np.asarray(x)
            graph.node.append(helper.make_node("Constant", [], [f"{item}.at"], value_int=at))
            graph.node.append(helper.make_node("SequenceAt", [name, f"{item}.at"], [item]))
    for side, arrays in ((graph.input, feed), (graph.output, expected)):
        del side[:]
        side.extend(declared(*each) for each in arrays.items())
    return model.SerializeToString(), feed, expected


def test_onnx_node_cases():
    def has_sequences(case):
        ends = (*case.model.graph.input, *case.model.graph.output)
        kinds = {each.type.WhichOneof("value") for each in ends}
        return kinds - {"tensor_type"} == {"sequence_type"} and "Optional" not in str(case.model)

    cases = list(filter(has_sequences, node_cases()))
    assert len(cases) >= 20
    for case in cases:
        content, feed, expected = with_items_for_sequences(case)
        for name, result in fv.load(content, backends="reference").run(feed).items():
            np.testing.assert_allclose(result, expected[name], rtol=1e-6, err_msg=case.name)
