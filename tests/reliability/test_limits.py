"""Each limit refuses before the work is done, says how to lift it, and can be lifted."""

import io
import tracemalloc

import numpy as np
import pytest
from formats.onnx_models import node_model
from formats.samples import floats
from formats.test_onnx_control import parsed
from formats.test_tflite_control import counting_to
from formats.tflite_models import Sketch, operator_sketch, options
from PIL import Image

import foveal as fv
from foveal.core import limits
from foveal.interop.litert import Interpreter
from foveal.interop.onnxruntime import InferenceSession

X, HUGE = floats(1, 1, 2, 2), 2**20
MOST_BYTES_TO_REFUSE = 2**23


@pytest.fixture(autouse=True)
def without_compiling():
    with fv.options(backends="reference"):
        yield


def onnx_node(operator, *constants, **attributes):
    return node_model(operator, X, *constants, **attributes).SerializeToString()


def graph(body, inputs=""):
    return parsed(f"g (float[1, 1, 2, 2] x {inputs}) => (float[N] y) {{ {body} }}")


def filled(*sizes):
    """Adds tensors that take a few bytes to describe."""
    made = "".join(
        f"s{n} = Constant<value_ints = [{size}, 1, 1]>()  c{n} = ConstantOfShape(s{n})"
        f"  m{n} = ReduceMax(c{n}) "
        for n, size in enumerate(sizes)
    )
    return graph(f"{made} y = Sum(x, {', '.join(f'm{n}' for n in range(len(sizes)))})")


def calls(depth, width):
    """Each function calls the next `width` times."""
    header = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    text = "g (float[1, 1, 2, 2] x) => (float[N] y) { y = local.F1(x) }"
    for level in range(1, depth + 1):
        callee = f"local.F{level + 1}" if level < depth else "Neg"
        body = " ".join(f"v{n + 1} = {callee}(v{n})" for n in range(width))
        text += f"{header} F{level} (v0) => (v{width}) {{ {body} }}"
    return parsed(text)


def tflite_calls(depth, width):
    """Each subgraph has `width` branches, which all lead to the next."""
    outer = sketch = Sketch()
    for level in range(1, depth + 1):
        x, table = sketch.input(X), options("If", thenSubgraphIndex=level, elseSubgraphIndex=level)
        for _ in range(width):
            x = sketch.operator("IF", [sketch.constant(np.array(True)), x], table)
        sketch = sketch.subgraph()
    sketch.operator("NEG", [sketch.input(X)])
    return outer.content()


def loops(depth, count, source="x", result="y"):
    """Loops of `count` iterations, one within another."""
    if not depth:
        return f"{result} = Neg({source})"
    n, i, go, on, last, made = (f"{name}{depth}" for name in ("n", "i", "go", "on", "a", "b"))
    return f"""
    {n} = Constant<value_int = {count}>()
    {result} = Loop({n}, "", {source}) <
      body = b (int64 {i}, bool {go}, float[N] {last}) => (bool {on}, float[N] {made}) {{
        {on} = Identity({go})  {loops(depth - 1, count, last, made)}
      }}
    >"""


BOMBS = {
    "a filled constant": (filled(2**40), "tensor_bytes"),
    "a range": (
        graph("""a = Constant<value_int = 1>()  b = Constant<value_int = 2000000000>()
        y = Range(a, b, a)"""),
        "tensor_bytes",
    ),
    "tiles": (onnx_node("Tile", [1, 1, HUGE, HUGE]), "tensor_bytes"),
    "padding": (onnx_node("Pad", [0, 0, HUGE, HUGE] * 2), "tensor_bytes"),
    "a resize": (onnx_node("Resize", None, None, [1, 1, 1, 2**29 - 1]), "tensor_bytes"),
    "a TFLite resize": (
        operator_sketch("RESIZE_BILINEAR", X, [2**28, 1]).content(),
        "tensor_bytes",
    ),
    "many constants": (filled(*range(2**30 - 20, 2**30)), "total_bytes"),
    "calls that multiply": (calls(30, 10), "nodes"),
    "TFLite calls that multiply": (tflite_calls(30, 3), "nodes"),
    "dense sampling": (
        onnx_node("RoiAlign", floats(1, 4), [0], sampling_ratio=HUGE),
        "loop_iterations",
    ),
    "deep calls": (calls(2000, 1), "nesting"),
    "deep TFLite calls": (tflite_calls(40, 1), "nesting"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_that_asks_for_too_much_is_refused_in_little_memory(name, monkeypatch):
    content, limit = BOMBS[name]
    monkeypatch.setattr(limits, "_memory", lambda: 2**35)
    fv.load(onnx_node("Neg")), fv.load(tflite_calls(1, 1))  # Imports the readers.
    tracemalloc.start()
    try:
        with pytest.raises(fv.ModelError, match=rf"over the limit.*Limits\({limit}="):
            fv.load(content)
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES_TO_REFUSE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "limit", "too_low", "enough"),
    [
        (filled(100), "tensor_bytes", 399, 1600),
        (filled(100, 101, 102), "total_bytes", 1000, 3000),
        (calls(3, 3), "nodes", 26, 200),
        (graph(f"y = Max({', '.join('x' * 320)})"), "nodes", 10, 20),
        (calls(5, 1), "nesting", 4, 5),
        (tflite_calls(5, 1), "nesting", 4, 5),
        (graph(loops(1, 40)), "loop_iterations", 39, 40),
        (graph(loops(2, 33)), "loop_iterations", 33 * 33, 33 * 34),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_limits_can_be_moved(content, limit, too_low, enough):
    with pytest.raises(fv.FovealError, match=limit):
        fv.load(content, limits=fv.Limits(**{limit: too_low}))(X)
    with fv.options(limits=fv.Limits(**{limit: enough})):
        model = fv.load(content)
    np.testing.assert_array_equal(model(X), fv.load(content)(X))


def test_a_loop_that_never_ends_is_stopped():
    model = fv.load(counting_to("the sum").content(), limits=fv.Limits(loop_iterations=100))
    with pytest.raises(fv.InputError, match="loop_iterations"):
        model(np.full((3, 5), -np.inf, np.float32))
    assert model(np.ones((3, 5), np.float32))[1].sum() >= 99


def test_a_size_that_comes_from_an_input_is_limited_too():
    model = fv.load(graph("y = Expand(x, s)", ", int64[4] s"))
    with pytest.raises(fv.InputError, match="tensor_bytes"):
        model(X, np.array([HUGE, HUGE, 2, 2]))
    assert model(X, np.array([3, 1, 2, 2])).shape == (3, 1, 2, 2)


def test_a_huge_extent_is_refused_beside_a_symbolic_one_that_is_zero():
    model = fv.load(graph("y = Tile(x, s)", ", int64[4] s"))
    with pytest.raises(fv.InputError, match="tensor_bytes"):
        model(X, np.array([1, 1, 2**62, 0]))


def test_the_drop_ins_follow_the_limits_in_force():
    with fv.options(limits=fv.Limits(nesting=1)):
        with pytest.raises(fv.FovealError, match="nesting"):
            InferenceSession(calls(2, 1))
        with pytest.raises(fv.FovealError, match="nesting"):
            Interpreter(model_content=tflite_calls(2, 1)).allocate_tensors()


def test_an_image_is_refused_by_its_header():
    Image.new("1", (100, 100)).save(stream := io.BytesIO(), "png")
    header = stream.getvalue()[:45]
    with fv.options(limits=fv.Limits(image_pixels=9999)), pytest.raises(fv.InputError) as caught:
        fv.imread(header)
    assert "image_pixels" in str(caught.value)
    with fv.options(limits=fv.Limits(image_pixels=10_000)):
        assert fv.imread(stream.getvalue()).shape == (100, 100, 3)


@pytest.mark.parametrize("most", [0, -1, 1.5, "many", None])
def test_a_limit_is_a_positive_whole_number(most):
    with pytest.raises(fv.InputError, match="nodes must be"):
        fv.Limits(nodes=most)


@pytest.mark.parametrize(
    "work",
    [
        lambda frames: fv.nn.mean(frames, 0),
        lambda frames: fv.nn.add(frames[:, :, :1], frames[:1, :1]),
        lambda frames: fv.cv.resize(frames[0], width=47_000, height=47_000),
    ],
    ids=["an input", "a result", "an image"],
)
def test_more_elements_than_kernels_can_index_are_refused_on_every_back_end(work, backend):
    frames = np.broadcast_to(np.uint8(0), (360, 1080, 5760))
    with pytest.raises(fv.UnsupportedError, match="elements, and 2,147,483,647 is the most"):
        work(frames)
