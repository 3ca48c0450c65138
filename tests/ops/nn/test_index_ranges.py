"""An index that is out of range is an error, wherever it comes from."""

import numpy as np
import pytest
from formats.onnx_models import declared, float_output, graph_model, onnx_runtime
from formats.tflite_models import Sketch, litert, options
from onnx import helper
from operator_checks import assert_same, on, on_backends, sample

import foveal as fv
from foveal import nn

X, IMAGES = sample((3, 5, 7)), sample((2, 4, 4, 3))
INDEX_TYPES = {name: name for name in ("int8", "int32", "uint32", "int64", "uint64")}


def out_of_range(value=""):
    return pytest.raises(fv.InputError, match=f"out of range.*not {value}")


@on_backends(INDEX_TYPES, opencl=["int64"])
def test_every_index_is_either_read_or_refused(backend, case):
    """The far ones would wrap into range if they were narrowed."""
    limits = np.iinfo(case)
    values = [*range(-7, 7), limits.min, limits.max, 2**32 + 1, 1 - 2**32]
    for place, value in enumerate(v for v in values if limits.min <= v <= limits.max):
        indices = np.ones(37, case)
        indices[place * 2] = value
        if -5 <= value < 5:
            assert_same(nn.gather(X, indices, 1), X[:, indices])
        else:
            with out_of_range(value if abs(value) < 2**62 else ""):
                nn.gather(X, indices, 1)


CALLS = {
    "gather_elements": (lambda i: nn.gather_elements(X, np.int32([[[0, i]]]), 2), 6, -7),
    "gather_nd": (lambda i: nn.gather_nd(X, np.int32([[2, 4], [i, 0]])), 2, -3),
    "a later coordinate": (lambda i: nn.gather_nd(X, np.int32([[2, i]])), 4, -5),
    "scatter_elements": (lambda i: nn.scatter_elements(X, np.int32([[[i]]]), X[:1, :1, :1]), 2, -3),
    "scatter_nd": (lambda i: nn.scatter_nd(X, np.int32([[0, i]]), X[0, :1]), 4, -5),
    "max_unpool": (lambda i: nn.max_unpool(IMAGES, np.full(IMAGES.shape, i, "i4"), 2), 3, 0),
    "roi_align": (
        lambda i: nn.roi_align(IMAGES, np.float32([[0, 0, 2, 2]]), np.int32([i]), 1),
        1,
        0,
    ),
    "roi_pool": (lambda i: nn.roi_pool(IMAGES, np.float32([[i, -50, 0, 50, 2]]), 1), 1, 0),
}


@on_backends(CALLS, opencl=["a later coordinate"])
def test_the_ends_of_each_range(backend, case):
    call, highest, lowest = case
    for last, beyond in ((highest, highest + 1), (lowest, lowest - 1)):
        assert np.isfinite(call(last)).all()
        with out_of_range(beyond):
            call(beyond)


def test_indices_that_are_computed_or_constant(backend):
    shifted = fv.jit(lambda i: nn.gather(X, i + 2))
    assert_same(shifted(np.int32([0])), X[2:])
    with out_of_range(3):
        shifted(np.int32([1]))
    with out_of_range(3):
        fv.jit(lambda x: nn.gather(x, [0, 3]))(X)
    with out_of_range(7):
        fv.jit(lambda x: x + nn.gather_elements(X, [[[7]]], 2))(X)


def test_a_type_that_cannot_be_out_of_range_costs_no_kernel():
    lookup = fv.jit(lambda codes: nn.gather(sample((256,)), codes))
    assert len(lookup.explain(np.zeros(9, np.uint8)).kernels) == 1


@on("cpu")
def test_the_range_follows_a_changing_shape(backend):
    last = np.int32([5])
    for length in (9, 8, 7, 6, 5, 4, 11):
        x = np.arange(length)
        if length > 5:
            assert nn.gather(x, last) == 5
        else:
            with out_of_range(5):
                nn.gather(x, last)


def test_on_a_device_the_error_comes_when_a_result_is_read(opencl):
    x, good, bad = map(fv.to_device, (X, np.int32([2]), np.int32([3])))
    wrong, right = nn.gather(x, bad), nn.gather(x, good)
    for spoilt in (wrong, wrong.reshape(-1), nn.relu(nn.add(wrong, right))):
        with out_of_range(3):
            np.asarray(spoilt)
    assert_same(np.asarray(right), X[2:])
    assert_same(np.asarray(nn.gather(x, good, out=wrong)), X[2:])


def test_a_loop_on_a_device_does_not_collect_checks(opencl):
    places = fv.to_device(np.int32([1, 2, 0]))
    for _ in range(100):
        places = nn.gather(places, places)
    assert len(places.checks) < 50
    assert_same(np.asarray(places), np.int32([1, 2, 0]))


def embedding():
    ids, node = np.int64([0, 0]), helper.make_node("Gather", ["table", "ids"], ["y"])
    model = graph_model([node], [declared("ids", ids)], [declared("y", X[:2])], {"table": X})
    return model.SerializeToString()


def test_a_model_from_the_cache_checks_too(entry_folder):
    for _ in ("cold", "warm"):
        model = fv.load(embedding())
        with out_of_range(50256):
            model(np.int64([1, 50256]))
        assert_same(model(np.int64([1, -1])), X[1:])


def lengths_model(operator, *inputs, **attributes):
    constants = {f"c{number}": each for number, each in enumerate(inputs) if each is not None}
    names = [f"c{number}" * (each is not None) for number, each in enumerate(inputs)]
    node = helper.make_node(operator, [*names, "lengths"], ["y"], **attributes)
    lengths = np.zeros(5, "i4" if operator == "RNN" else "i8")
    model = graph_model([node], [declared("lengths", lengths)], [float_output("y")], constants)
    return model.SerializeToString(), lengths


@pytest.mark.parametrize(
    ("content", "lengths"),
    [
        lengths_model("ReverseSequence", X),
        lengths_model("RNN", X, sample((1, 2, 7)), sample((1, 2, 2)), None, hidden_size=2),
    ],
    ids=["ReverseSequence", "RNN"],
)
def test_sequence_lengths_as_in_onnx_runtime(content, lengths):
    model = fv.load(content)
    np.testing.assert_allclose(model(lengths + 3), onnx_runtime(content, lengths + 3)[0], atol=1e-5)
    with pytest.raises(Exception, match=r"[Ii]nvalid"):
        onnx_runtime(content, lengths + 4)
    with out_of_range(4):
        model(lengths + 4)


def test_a_write_past_the_end_of_a_cache():
    starts = np.int64([0, 0, 0])
    node = helper.make_node("TensorScatter", ["cache", "new", "starts"], ["y"])
    constants = {"cache": X, "new": X[:, :2]}
    model = graph_model([node], [declared("starts", starts)], [declared("y", X)], constants, 24)
    model = fv.load(model.SerializeToString())
    assert_same(model(starts + 3)[:, 3:], X[:, :2])
    with out_of_range(4):
        model(starts + 4)


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("name", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP"])
def test_tflite_has_no_index_from_the_end(name, index):
    sketch, indices = Sketch(), np.int32([index])
    operands = [sketch.constant(X), sketch.input(indices)]
    table = options("Gather") if name == "GATHER" else None
    sketch.operator(name, operands[:: -1 if name == "EMBEDDING_LOOKUP" else 1], table, None)
    with pytest.raises(RuntimeError):
        litert(sketch.content(), indices)
    with out_of_range(index):
        fv.load(sketch.content())(indices)
