"""Runs the same scripts on LiteRT's `CompiledModel` and on Foveal's."""

import math

import numpy as np
import pytest
from ai_edge_litert import compiled_model as theirs
from ai_edge_litert import schema_py_generated as schema
from formats.tflite_models import Sketch
from interop.signatures import X, two_signatures

import foveal as fv
from foveal.interop.litert import compiled_model as ours


def assert_same(script):
    np.testing.assert_equal(script(ours), script(theirs))


def contents(buffer):
    details = buffer.get_tensor_details()
    return details, buffer.read(math.prod(details["shape"]), details["dtype"])


def described(model):
    return [
        (
            model.get_signature_by_index(index := model.get_signature_index(key)),
            model.get_input_tensor_details(key),
            model.get_output_tensor_details(key),
            model.get_input_buffer_requirements(0, index),
            model.get_output_buffer_requirements(0, index),
        )
        for key in model.get_signature_list()
    ], (model.get_num_signatures(), model.get_signature_index("absent"))


def test_a_file_without_signatures(shared):
    def script(engine):
        options = engine.Options(cpu_options=engine.CpuOptions(num_threads=1))
        path = str(shared / "models/kws_ref_model.tflite")
        with engine.CompiledModel.from_file(path, options=options) as model:
            inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
            inputs[0].write(np.full(490, 83, np.int8))
            model.run_by_index(0, inputs, outputs)
            details, scores = contents(outputs[0])
            return described(model), details, scores.argmax()

    assert_same(script)


def test_signatures_by_name_and_after_a_resize():
    def script(engine):
        model = engine.CompiledModel.from_buffer(two_signatures(), engine.HardwareAccelerator.CPU)
        before = described(model)
        model.resize_input_tensor_by_name("add", "add_0", [2, 4])
        x = model.create_input_buffer_by_name("add", "add_0")
        y = model.create_output_buffer_by_name("add", "add_3")
        x.write(np.vstack([X, -X]))
        x.write(np.float32([9]))
        model.run_by_name("add", {"add_0": x}, {"add_3": y})
        return before, described(model), contents(y), model.is_fully_accelerated()

    assert_same(script)


def test_buffers_are_in_the_order_of_the_subgraph():
    sketch = Sketch()
    first, second = sketch.input(X), sketch.input(X)
    result = sketch.operator("SUB", [first, second])
    inputs = [schema.TensorMapT("a", second), schema.TensorMapT("b", first)]
    sketch.model.signatureDefs = [
        schema.SignatureDefT(inputs, [schema.TensorMapT("y", result)], "f")
    ]

    def script(engine):
        model = engine.CompiledModel.from_buffer(sketch.content())
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        inputs[0].write(X)
        inputs[1].write(X * X)
        model.run_by_index(0, inputs, outputs)
        return described(model), contents(outputs[0])

    assert_same(script)


def test_host_memory_is_shared():
    model, x, y = ours.CompiledModel.from_buffer(two_signatures()), X.copy(), np.zeros_like(X)
    inputs, outputs = ([ours.TensorBuffer.create_from_host_memory(each)] for each in (x, y))
    x += 1
    model.run_by_index(0, inputs, outputs)
    np.testing.assert_array_equal(y, x * x)


def test_the_gpu_is_the_opencl_back_end(opencl):
    model = ours.CompiledModel.from_buffer(two_signatures(), ours.HardwareAccelerator.GPU)
    assert model.is_fully_accelerated()
    assert model._signatures[0].tensors.model.options.backends == (opencl,)


def test_what_cannot_be_honoured_is_refused():
    capping = ours.GpuOptions(infinite_float_capping=True)
    for options in (
        ours.Options(ours.HardwareAccelerator.NPU),
        ours.Options(ours.HardwareAccelerator.GPU, gpu_options=capping),
    ):
        with pytest.raises(fv.UnsupportedError, match=r"NPU|capping"):
            ours.CompiledModel.from_buffer(two_signatures(), options=options)


def destroyed(model):
    (buffer,) = model.create_input_buffers(0)
    buffer.destroy()
    model.run_by_index(0, [buffer], model.create_output_buffers(0))


def test_an_output_buffer_may_be_too_large_but_not_too_small():
    model = ours.CompiledModel.from_buffer(two_signatures())
    small = model.create_input_buffers(1), model.create_output_buffers(1)
    model.resize_input_tensor(0, [2, 4], 1)
    large = model.create_input_buffers(1), model.create_output_buffers(1)
    model.run_by_index(1, small[0], large[1])
    assert contents(large[1][0])[1].tolist() == [-1] * 4 + [0] * 4
    with pytest.raises(fv.InputError, match="but its buffer is"):
        model.run_by_index(1, large[0], small[1])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda it: it.from_file("absent.tflite"),
        lambda it: it.from_buffer(b"not a model at all"),
        lambda it: it.get_input_tensor_details("absent"),
        lambda it: it.create_input_buffer_by_name("add", "absent"),
        lambda it: it.resize_input_tensor(0, [2, 5], 1),
        lambda it: it.resize_input_tensor_by_name("add", "absent", [2, 4]),
        lambda it: it.run_by_index(0, [], it.create_output_buffers(0)),
        lambda it: it.run_by_name("add", {}, {}),
        lambda it: it.create_input_buffers(0)[0].write(np.zeros(5, np.float32)),
        lambda it: it.create_input_buffers(0)[0].write(np.zeros(2)),
        lambda it: it.create_input_buffers(0)[0].read(5, np.float32),
        destroyed,
    ],
)
def test_an_error_is_both_foveals_and_literts(mistake):
    with pytest.raises((ValueError, RuntimeError)) as expected:
        mistake(theirs.CompiledModel.from_buffer(two_signatures()))
    with pytest.raises(expected.type) as raised:
        mistake(ours.CompiledModel.from_buffer(two_signatures()))
    assert isinstance(raised.value, fv.FovealError)
