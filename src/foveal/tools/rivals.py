"""The rival engines, each set up for its lowest latency in float32, with telemetry off.

Foveal depends on none of them. One is imported only to be timed.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

from foveal.core.dtypes import Array
from foveal.core.errors import UnsupportedError

Tensors: TypeAlias = Mapping[str, Array]

Inference: TypeAlias = Callable[[], Tensors]
"""Hands an engine its inputs, runs it, and gives its outputs by name."""


@dataclass(frozen=True)
class Rival:
    """Another engine, and how to run a model file on it."""

    name: str
    package: str
    suffixes: tuple[str, ...]
    load_library: Callable[[], Any]
    prepare: Callable[[Path, Tensors, int], Inference]
    """Loads a model, given its path, its inputs and the thread count."""

    @property
    def version(self) -> str | None:
        """Its installed version, or `None`."""
        return next((each.version for each in metadata.distributions(name=self.package)), None)

    def obstacle(self, path: Path | None) -> str | None:
        """Why it cannot be tried on this file, or on a model that has none."""
        if not self.version:
            return f"{self.name} is not installed: pip install {self.package}"
        if not path or path.suffix.lower() not in self.suffixes:
            return f"{self.name} reads only {' and '.join(self.suffixes)} files"
        return None

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        """A context that raises any error of the engine's as an `UnsupportedError`."""
        try:
            yield
        except Exception as error:  # Each engine has its own types of error.
            reason = " ".join(str(error).split())
            raise UnsupportedError(f"{self.name} cannot run it: {reason:.200}") from error


def _onnx_runtime_library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, on import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _onnx_runtime(path: Path, inputs: Tensors, threads: int) -> Inference:
    onnxruntime = _onnx_runtime_library()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, inputs), strict=True))


def _litert_library() -> Any:
    from ai_edge_litert import interpreter

    return interpreter


def _litert(path: Path, inputs: Tensors, threads: int) -> Inference:
    # XNNPACK is on by default.
    interpreter = _litert_library().Interpreter(str(path), num_threads=threads)
    feeds = {each["index"]: inputs[each["name"]] for each in interpreter.get_input_details()}
    outputs = {each["name"]: each["index"] for each in interpreter.get_output_details()}
    for index, array in feeds.items():
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()

    def infer() -> Tensors:
        for index, array in feeds.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return infer


def _openvino_library() -> Any:
    # Importing OpenVINO imports its converter, if it can, and that reports the import to Intel.
    sys.modules.update(dict.fromkeys(("openvino.tools.ovc", "openvino_telemetry")))  # type: ignore[arg-type]
    import openvino

    return openvino


def _openvino(path: Path, inputs: Tensors, threads: int) -> Inference:
    openvino = _openvino_library()
    core = openvino.Core()
    model = core.read_model(path)
    if model.is_dynamic():
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 where the CPU has it.
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than the others.
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    for name, array in inputs.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    names = [output.get_names() for output in compiled.outputs]

    def infer() -> Tensors:
        results = request.infer(share_outputs=True).to_tuple()
        return {name: array for every, array in zip(names, results, strict=True) for name in every}

    return infer


RIVALS = (
    Rival("ONNX Runtime", "onnxruntime", (".onnx",), _onnx_runtime_library, _onnx_runtime),
    Rival("LiteRT", "ai-edge-litert", (".tflite",), _litert_library, _litert),
    Rival("OpenVINO", "openvino", (".onnx", ".tflite"), _openvino_library, _openvino),
)
"""Each format's own engine comes first, as the first that runs a model is the oracle for it."""
