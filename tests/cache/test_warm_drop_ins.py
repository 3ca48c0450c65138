"""The drop-ins and the command start from the cache, and show what they do without it."""

import ai_edge_litert.interpreter as litert
import numpy as np
import pytest
from cache.starts import EXPECTED, MODEL, X, assert_right, new_start, warm_process
from formats.tflite_models import Sketch, options

from foveal.cache.keys import digest_of
from foveal.interop.litert import Interpreter
from foveal.interop.onnxruntime import InferenceSession
from foveal.runtime.persist import program_cache

pytestmark = pytest.mark.usefixtures("entry_folder")

LITERT = """
from foveal.interop.litert import Interpreter
engine = Interpreter(sys.argv[1])
engine.allocate_tensors()
[given], [made] = engine.get_input_details(), engine.get_output_details()
engine.set_tensor(given["index"], np.full(given["shape"], 9, given["dtype"]))
engine.invoke()
result = engine.get_tensor(made["index"]), repr(engine.get_tensor_details())
result += (engine.get_signature_list(),)
"""

ONNX_RUNTIME = """
import foveal.interop.onnxruntime as ort
session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
shown = session.get_inputs(), session.get_outputs(), session.get_modelmeta()
result = session.run(None, {"x0": np.load(sys.argv[2])})[0], repr(shown)
"""

COMMAND = """
import contextlib, io
from foveal.cli import main
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()) as printed:
    main(["run", *sys.argv[1:]])
result = printed.getvalue().partition("Time")[0]
"""


def test_litert_imports_nothing_of_the_compiler(shared):
    assert not warm_process(LITERT, shared / "models/kws_ref_model.tflite")[1]


def test_onnx_runtime_imports_nothing_of_the_compiler(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(MODEL)
    np.save(x := tmp_path / "x.npy", X)
    (result, _), compiler = warm_process(ONNX_RUNTIME, model, x)
    assert_right(result, EXPECTED)
    assert not compiler


def test_the_command_imports_nothing_of_the_compiler(shared):
    model = shared / "models/mobilenet_v1_0.25_224_1_default_1.tflite"
    printed, compiler = warm_process(COMMAND, model, shared / "images/chelsea.png")
    assert "%" in printed and "Ran on" in printed
    assert not compiler


def scaling(factor):
    sketch = Sketch()
    scaled = sketch.operator(
        "MUL", [sketch.input(X), sketch.constant(np.float32(factor))], options("Mul")
    )
    sketch.operator("NEG", [scaled])
    return sketch.content()


def seen(engine, content, x, keeps_all):
    running = engine(
        model_content=content,
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=keeps_all,
    )
    running.resize_tensor_input(0, x.shape)
    running.allocate_tensors()
    shapes = [each["shape"].tolist() for each in running.get_tensor_details()]
    running.set_tensor(0, x)
    running.invoke()
    return shapes, [running.get_tensor(index).tolist() for index in ((2, 3) if keeps_all else (3,))]


def test_litert_notices_other_contents_shapes_and_kept_tensors():
    for case in [(2, X, False), (3, X, False), (3, X[:1], False), (3, X[0], False), (3, X, True)]:
        content = scaling(case[0])
        expected = seen(litert.Interpreter, content, *case[1:])
        for is_cold in (True, False):
            with new_start() as done:
                assert seen(Interpreter, content, *case[1:]) == expected
            assert bool(done) == is_cold
    assert Interpreter(model_content=content).get_tensor(1) == 3


def test_a_session_hashes_its_file_once(monkeypatch):
    hashed = []
    monkeypatch.setattr(
        program_cache, "digest_of", lambda given: hashed.append(given) or digest_of(given)
    )
    InferenceSession(MODEL)
    assert hashed == [MODEL]
