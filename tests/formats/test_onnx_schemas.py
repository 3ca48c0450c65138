"""Foveal's own copies of ONNX's messages and schemas, against the `onnx` package."""

import inspect
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from formats import onnx_schema_table
from formats.onnx_models import node_model
from onnx import AttributeProto, TensorProto, checker, defs, helper, numpy_helper

from foveal.formats.onnx import messages, schema_table
from foveal.formats.onnx.reader import OnnxReader
from foveal.formats.onnx.schemas import find_schema

JUDGED_BY_CONVERTERS = ("BatchNormalization", "LayerNormalization")
"""ONNX allows one only some counts of outputs, and the other any attribute. Foveal is stricter."""
VALUES = {
    "FLOAT": 1.0,
    "INT": 1,
    "STRING": "a",
    "FLOATS": [1.0],
    "INTS": [1],
    "STRINGS": ["a"],
    "TENSOR": numpy_helper.from_array(np.zeros(())),
    "GRAPH": onnx.GraphProto(name="subgraph"),
}


def test_a_cold_start_imports_neither_onnx_nor_ml_dtypes(tmp_path):
    path = tmp_path / "conv.onnx"
    x, weights = np.ones((1, 2, 4, 4), np.float32), np.ones((3, 2, 3, 3), np.float32)
    onnx.save(node_model("Conv", x, weights, pads=[1] * 4), path)
    script = (
        "import sys, numpy, foveal;"
        "foveal.load(sys.argv[1])(numpy.ones((1, 2, 4, 4), 'f'));"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "foveal.formats.onnx.reader" in modules
    assert not {"onnx", "ml_dtypes"} & {*modules}


def test_the_table_is_what_its_generator_writes():
    assert inspect.getsource(schema_table) == onnx_schema_table.source()


def test_the_enumerations_are_those_of_onnx():
    assert messages.ElementType.__members__ == dict(TensorProto.DataType.items())
    assert messages.AttributeType.__members__ == dict(AttributeProto.AttributeType.items())
    assert messages.EXTERNAL == TensorProto.EXTERNAL


def test_the_fields_are_those_of_onnx():
    def described(field):
        opaque = {field.TYPE_ENUM: field.TYPE_INT32, field.TYPE_MESSAGE: field.TYPE_BYTES}
        oneof = field.containing_oneof and field.containing_oneof.name
        return field.number, opaque.get(field.type, field.type), field.is_repeated, oneof

    pending, seen = [(messages.ModelProto.DESCRIPTOR, onnx.ModelProto.DESCRIPTOR)], set()
    while pending:
        ours, theirs = pending.pop()
        assert ours.name == theirs.name
        if ours.name not in seen:
            seen.add(ours.name)
            for field in ours.fields:
                other = theirs.fields_by_name[field.name]
                assert described(field) == described(other)
                if field.message_type:
                    pending.append((field.message_type, other.message_type))
    assert "Dimension" in seen


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", "?bBhHiIqQefd")
def test_tensors_are_read_as_onnx_reads_them(dtype, raw):
    elements = np.array([[0, 1, -1], [-100, 2**40 + 77, 5]]).clip(max=2**60 if dtype != "e" else 9)
    array = elements.astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype.name))
    model = node_model("Relu", np.ones(1, np.float32))
    values = array.tobytes() if raw else array
    model.graph.initializer.append(helper.make_tensor("t", code, array.shape, values, raw))
    reader = OnnxReader(model.SerializeToString(), None)
    np.testing.assert_array_equal(reader.array(reader.graph.initializer[0]), array, strict=True)


def random_node(schema, rng):
    def tensors(fewest, formals):
        count = rng.randint(fewest, max(fewest, len(formals))) + rng.choice([-1, 1, *[0] * 10])
        return ["" if rng.random() < 0.05 else f"t{number}" for number in range(count)]

    inputs = tensors(schema.min_input, schema.inputs)
    node = helper.make_node(schema.name, inputs, tensors(schema.min_output, schema.outputs))
    for name, each in schema.attributes.items():
        if each.type.name in VALUES and rng.random() < (0.9 if each.required else 0.3):
            kind = each.type.name if rng.random() < 0.9 else rng.choice([*VALUES])
            node.attribute.append(helper.make_attribute(name, VALUES[kind]))
            if rng.random() < 0.05:
                node.attribute[-1].i = 1
    if rng.random() < 0.1:
        name = rng.choice(["unheard_of", "__note", *schema.attributes])
        node.attribute.append(helper.make_attribute(name, 1))
    return node


def is_valid(node, opset):
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        checker.check_node(node, context)
    except checker.ValidationError:
        return False
    return True


def test_nodes_are_judged_as_onnx_judges_them():
    rng, verdicts = random.Random(0), []
    for operator in schema_table.SCHEMAS:
        for opset in range(1, schema_table.NEWEST_OPSET + 1):
            theirs = defs.get_schema(operator, opset) if defs.has(operator, opset) else None
            ours = find_schema(operator, opset)
            assert bool(ours) == bool(theirs and not theirs.deprecated)
            if ours and operator not in JUDGED_BY_CONVERTERS:
                node = random_node(theirs, rng)
                faults = [*ours.faults_in(messages.NodeProto.FromString(node.SerializeToString()))]
                assert is_valid(node, opset) != bool(faults), (opset, node, faults)
                verdicts.append(not faults)
    assert 0.2 < np.mean(verdicts) < 0.8
