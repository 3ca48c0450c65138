"""What the ONNX importer makes of whole files: refusals, faults and external data."""

import numpy as np
import onnx
import pytest
from formats.onnx_models import declared, float_output, graph_model, node_model
from formats.samples import floats
from onnx import TensorProto, helper

import foveal as fv
from foveal.formats.models import external_files

X = floats(1, 2, 4, 4)
POOL = helper.make_node("AveragePool", ["x"], ["y"], kernel_shape=[1, 1])


def load(model):
    return fv.load(model.SerializeToString(), backends="reference")


def wired(*nodes, shape=None):
    return graph_model(list(nodes), [declared("x", X, shape)], [float_output("y")])


def test_inputs_leave_out_weights_and_keep_open_extents():
    weights = floats(4)
    inputs = [declared("x", X, ["batch", 2, None, 4]), declared("w", weights)]
    outputs = [declared("y", X, ["batch", 2, -1, 4])]
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    model = load(graph_model(nodes, inputs, outputs, {"w": weights}))
    assert model.inputs == [fv.TensorSpec("x", (None, 2, None, 4), np.dtype("f4"))]
    assert model.outputs == [fv.TensorSpec("y", (None, 2, None, 4), np.dtype("f4"))]


def test_nodes_may_come_in_any_order():
    model = wired(helper.make_node("Neg", ["a"], ["y"]), helper.make_node("Abs", ["x"], ["a"]))
    np.testing.assert_array_equal(load(model)(X), -abs(X))


def test_one_error_lists_all_that_is_missing_even_without_shapes():
    model = wired(
        helper.make_node("Det", ["x"], ["a"]),
        helper.make_node("Det", ["a"], ["b"]),
        helper.make_node("Relu", ["b"], ["c"], domain="com.example"),
        helper.make_node("Pad", ["c", "c"], ["d"], mode="spiral"),
        helper.make_node("Relu", ["d"], ["e"], leak=0.1),
        helper.make_node("Relu", ["e", "e"], ["f"]),
        helper.make_node("Cast", ["f"], ["g"], to=TensorProto.STRING),
        helper.make_node("MaxPool", ["g"], ["y", "indices"], kernel_shape=[1, 1]),
        shape=["batch", 2, 4, 4],
    )
    with pytest.raises(fv.UnsupportedError) as caught:
        load(model)
    assert str(caught.value).split(": ")[1].split("; ") == [
        "'Det' (2 times)",
        "'com.example.Relu'",
        "'Pad' with mode='spiral'",
        "'Relu' with attribute 'leak'",
        "'Relu' with input 1",
        "'Cast' with type string",
    ]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (node_model("Relu", X, opset=999), "opset 999"),
        (node_model("Relu", X, opset=0), "opset 0; .* reads opsets 1 to"),
        (node_model("Add", X, np.complex64(1)), "type complex64"),
        (node_model("Dropout", X, np.float32(0.5), True), "training"),
        (node_model("BatchNormalization", X, *[floats(2)] * 4, training_mode=1), "training_mode=1"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_refusals(model, reason):
    with pytest.raises(fv.UnsupportedError, match=reason):
        load(model)


def with_dims(*dims):
    model = node_model("Add", X, floats(4))
    model.graph.initializer[0].dims[:] = dims
    return model


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        (wired(helper.make_node("Relu", ["ghost"], ["y"])), "'ghost'.* never defined"),
        (wired(helper.make_node("Relu", ["x"], ["z"])), "'y', an output, is never defined"),
        (wired(helper.make_node("Add", ["x", "y"], ["y"])), "cycle"),
        (wired(*[helper.make_node("Relu", ["x"], ["y"])] * 2), "defined 2 times"),
        (wired(helper.make_node("Add", ["x"], ["y"])), "missing a required argument"),
        (wired(helper.make_node("Add", ["", "x"], ["y"])), "absent"),
        (node_model("Flatten", X, axis="one"), "'axis' cannot be 'one'"),
        (node_model("QuickGelu", X, domain="com.microsoft", alpha=[1]), "'alpha' cannot be"),
        (node_model("Shape", X, start=1, opset=13), "not valid in opset 13"),
        (node_model("Add", X, floats(3)), "do not broadcast"),
        (node_model("Add", X, [1]), "one type"),
        (node_model("Reshape", X, [5, -1]), "does not hold"),
        (node_model("Gather", X, 2, axis=1), "out of range for an axis"),
        (node_model("Conv", X, X, kernel_shape=[3, 3]), "kernel_shape"),
        (with_dims(5), "does not match"),
        (with_dims(2**14, 2**14), "does not match"),
        (with_dims(2**40, 2**40), "over the limit"),
        (with_dims(-1), "negative extent"),
        (wired(POOL, shape=[1, 1, 2**62, 2**62]), "over the limit"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_faults(model, fault):
    with pytest.raises(fv.ModelError, match=fault):
        load(model)


def test_names_stay_text():
    name = 'a"\n*/ <script>'
    model = load(graph_model([], [declared(name, X)], [float_output(name)]))
    np.testing.assert_array_equal(model.run({name: X})[name], X)
    with pytest.raises(fv.UnsupportedError) as caught:
        load(wired(helper.make_node(name, ["x"], ["y"], name=name)))
    assert repr(name) in str(caught.value)


@pytest.fixture
def folder(tmp_path):
    """Holds a model whose weights are in a second file."""
    folder = tmp_path / "model"
    folder.mkdir()
    onnx.save(
        node_model("Sum", X, floats(4), floats(4, 1)),
        folder / "model.onnx",
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    return folder


def assert_loads(path):
    result = fv.load(path, backends="reference")(X)
    np.testing.assert_array_equal(result, X + floats(4) + floats(4, 1))


def restate(folder, key, value):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    (entry,) = (each for each in model.graph.initializer[0].external_data if each.key == key)
    entry.value = value
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def test_external_data(folder):
    assert_loads(folder / "model.onnx")


def test_external_data_linked_as_in_the_hugging_face_cache(folder, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for number, name in enumerate(["model.onnx", "weights.bin"]):
        (snapshot / name).symlink_to((folder / name).rename(folder / f"blob{number}"))
    assert_loads(snapshot / "model.onnx")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(folder, tmp_path, way):
    outside = (folder / "weights.bin").rename(tmp_path / "outside.bin")
    (folder / "weights.bin").symlink_to(outside)
    locations = {"relative": "../outside.bin", "absolute": str(outside), "link": "weights.bin"}
    restate(folder, "location", locations[way])
    with pytest.raises(fv.ModelError, match="outside the model's folder"):
        fv.load(folder / "model.onnx")


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("location", "absent.bin", "not a file"),
        ("offset", "1000000", "beyond the end"),
        ("offset", "-4", "beyond the end"),
        ("offset", "four", "cannot be read"),
        ("length", "12", "needs 16 bytes"),
    ],
)
def test_damaged_external_data(folder, key, value, fault):
    restate(folder, key, value)
    with pytest.raises(fv.ModelError, match=fault):
        fv.load(folder / "model.onnx")


def test_external_data_needs_a_path(folder):
    with pytest.raises(fv.ModelError, match="by its path"):
        fv.load((folder / "model.onnx").read_bytes())


def test_external_data_is_found_in_subgraphs_and_functions(tmp_path):
    def kept_in(location):
        tensor = TensorProto(name="w", data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value=location)
        return tensor

    def branch(location):
        return helper.make_graph([], "branch", [], [float_output("w")], [kept_in(location)])

    model = wired(
        helper.make_node("If", ["x"], ["y"], then_branch=branch("a"), else_branch=branch("b"))
    )
    literal = helper.make_node("Constant", [], ["y"], value=kept_in("c"))
    model.functions.append(helper.make_function("own", "F", [], ["y"], [literal], []))
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert external_files(path) == {"a", "b", "c"}
