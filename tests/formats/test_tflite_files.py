"""What the TFLite importer makes of whole files: declarations, refusals and faults."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from formats.samples import codes, floats
from formats.tflite_models import Result, Sketch, operator_sketch, options

import foveal as fv

X = floats(2, 4)


def load(sketch):
    return fv.load(sketch.content(), backends="reference")


def addition():
    """Tensor 0 is the input, 1 a constant in buffer 1, and 2 the output."""
    return operator_sketch("ADD", X, floats(4), table=options("Add"))


def test_inputs_and_outputs_are_as_declared():
    x = fv.Quantized(codes("u1", 1, 4), 0.5, 3)
    sketch = operator_sketch("QUANTIZE", x, results=[Result("int8", 0.25, -1)])
    for tensor in sketch.graph.tensors:
        tensor.shape, tensor.shapeSignature = [1, 4], [-1, 4]
    model = load(sketch)
    assert model.inputs == [fv.TensorSpec("t0", (None, 4), np.dtype("u1"), x.quantization)]
    assert model.outputs == [
        fv.TensorSpec("t1", (None, 4), np.dtype("i1"), fv.Quantization.of(0.25, -1))
    ]


def test_outputs_of_one_name_are_told_apart():
    sketch = Sketch()
    x = sketch.input(X)
    sketch.graph.outputs = [sketch.operator("NEG", [x]), sketch.operator("ABS", [x])]
    for index in sketch.graph.outputs:
        sketch.graph.tensors[index].name = "y"
    assert list(load(sketch).run({"t0": X})) == ["y:1", "y:2"]


def test_weights_after_the_flatbuffer():
    sketch, weights = addition(), floats(4).tobytes()
    sketch.model.buffers[1] = schema.BufferT(offset=4096, size=len(weights))
    model = fv.load(sketch.content().ljust(4096, b"\0") + weights, backends="reference")
    np.testing.assert_array_equal(model(X), X + floats(4))


def test_one_error_lists_all_that_is_missing():
    sketch = Sketch()
    x = sketch.input(X)
    sketch.graph.tensors[x].shapeSignature = [-1, 4]
    sketch.operator("SKIP_GRAM", [sketch.operator("SKIP_GRAM", [x])])
    sketch.operator("CUSTOM", [x])
    sketch.model.operatorCodes[-1].customCode = "Odd\nName"
    sign_bit = schema.ActivationFunctionType.SIGN_BIT
    sketch.operator("ADD", [x, x], options("Add", fusedActivationFunction=sign_bit))
    sketch.operator("FULLY_CONNECTED", [x, x], options("FullyConnected", weightsFormat=1))
    sketch.operator("ABS", [x], options("Softmax", beta=2.0))
    sketch.operator("CAST", [x], results=[Result("complex64")])
    sketch.operator("NEG", [x, x])
    with pytest.raises(fv.UnsupportedError) as caught:
        load(sketch)
    assert str(caught.value).split(": ")[1].split("; ") == [
        "'SKIP_GRAM' (2 times)",
        r"'custom Odd\nName'",
        "'ADD' with fused_activation_function='SIGN_BIT'",
        "'FULLY_CONNECTED' with weights_format='SHUFFLED4x16INT8'",
        "'ABS' with attribute 'beta'",
        "'CAST' with type complex64",
        "'NEG' with input 1",
    ]


def test_an_option_from_a_newer_schema_is_refused():
    class NewerOptions:
        def Pack(self, builder):  # noqa: N802
            builder.StartObject(9)
            builder.PrependInt32Slot(8, 1, 0)
            return builder.EndObject()

    sketch = addition()
    sketch.graph.operators[0].builtinOptions = NewerOptions()
    with pytest.raises(fv.UnsupportedError, match="field 8"):
        load(sketch)


@pytest.mark.parametrize(
    ("part", "field", "value", "fault"),
    [
        ("model", "version", 2, "version 2"),
        ("model", "subgraphs", [], "no subgraph"),
        ("graph", "inputs", [-1], "tensor -1"),
        ("graph", "outputs", [], "no outputs"),
        ("operator", "opcodeIndex", 5, "operator code 5"),
        ("operator", "inputs", [0, 99], "tensor 99"),
        ("operator", "inputs", [0, 2], "cycle"),
        ("operator", "inputs", [-1, 0], "absent"),
        ("operator", "outputs", [0], "defined 2 times"),
        ("weights", "buffer", 7, "buffer 7"),
        ("weights", "buffer", 0, "never defined"),
        ("weights", "shape", [5], "needs 20 bytes"),
        ("weights", "shape", [2**14] * 2, "its buffer has 16"),
        ("weights", "shape", [2**31 - 1] * 3, "over the limit"),
        ("weights", "shape", [-4], "negative extent"),
        ("weights", "shape", [3], "do not broadcast"),
    ],
)
def test_faults(part, field, value, fault):
    sketch = addition()
    graph = sketch.graph
    parts = {
        "model": sketch.model,
        "graph": graph,
        "operator": graph.operators[0],
        "weights": graph.tensors[1],
    }
    setattr(parts[part], field, value)
    with pytest.raises(fv.ModelError, match=fault):
        load(sketch)


@pytest.mark.parametrize(
    ("scale", "zero_point", "fault"),
    [(-1.0, 0, "positive"), (1.0, 300, "range of int8"), ([1.0] * 3, 0, "3 scales")],
)
def test_impossible_quantization(scale, zero_point, fault):
    sketch = operator_sketch("QUANTIZE", X, results=[Result("int8", scale, zero_point)])
    with pytest.raises(fv.ModelError, match=fault):
        load(sketch)
