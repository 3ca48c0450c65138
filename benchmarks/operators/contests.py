"""Readies a case on its rival, and on each of Foveal's interfaces to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import foveal as fv
from benchmarks.operators.nodes import Call, Node
from benchmarks.operators.onnx_files import as_onnx
from benchmarks.operators.operands import Fed
from benchmarks.operators.tflite_files import array_of, as_tflite
from foveal.core.dtypes import Array
from foveal.interop import litert, onnxruntime
from foveal.tools.rivals import RIVALS

Run = Callable[[], Any]

ONNX_RUNTIME, LITERT = RIVALS[:2]


class Contest(NamedTuple):
    """A case whose rival is ready to run."""

    rival: Run
    interfaces: Sequence[Callable[[], Run]]
    """What readies each of Foveal's."""
    as_rival: Callable[..., Any] = lambda *results: results


def listed(results: Any) -> list[Array]:
    """What any contender returned, as a list of arrays."""
    results = results if isinstance(results, list | tuple) else [results]
    return [np.asarray(x.codes if isinstance(x, fv.Quantized) else x) for x in results]


def of_onnx(node: Node, threads: int) -> Contest:
    """ONNX Runtime, against `fv.load` and the drop-in."""
    library, arrays = ONNX_RUNTIME.load_library(), [each.value for each in node.inputs]
    content = as_onnx(node, _session(library, as_onnx(node), arrays, threads)())
    return _of_file(_session, library, onnxruntime, content, arrays, threads)


def of_tflite(node: Node, threads: int) -> Contest:
    """LiteRT, against `fv.load` and the drop-in."""
    library, arrays = LITERT.load_library(), [array_of(each.value) for each in node.inputs]
    # XNNPACK needs the shapes of the results, which the built-in kernels work out.
    plain = library.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    draft = _interpreter(library, as_tflite(node), arrays, 1, experimental_op_resolver_type=plain)
    return _of_file(_interpreter, library, litert, as_tflite(node, draft()), arrays, threads)


def of_call(call: Node, threads: int) -> Contest:
    """ONNX Runtime, against `jit` and a direct call. Under `jit`, weights are constants."""
    assert isinstance(call, Call)
    arrays, function = [each.value for each in call.inputs], _as_lambda(call)
    interfaces = lambda: partial(fv.jit(function), *arrays), lambda: partial(function, *arrays)
    return Contest(of_onnx(call.equivalent, threads).rival, interfaces, call.as_onnx)


def _as_lambda(call: Call) -> Any:
    """The call as a user writes it: `lambda x0: nn.conv2d(x0, c1, padding="same")`.

    It is made from text, since `jit` would guard all that a general closure reads, in every call.
    """
    parameters = {id(each): f"x{number}" for number, each in enumerate(call.inputs)}
    scope: dict[str, Any] = {"nn": fv.nn}

    def text(operand: Any) -> str:
        if isinstance(operand, list):
            return f"[{', '.join(map(text, operand))}]"
        if isinstance(operand, np.ndarray):
            scope[name := f"c{len(scope)}"] = operand
            return name
        return parameters[id(operand)] if isinstance(operand, Fed) else repr(operand)

    keywords = (f"{name}={value!r}" for name, value in call.attributes.items())
    arguments = ", ".join([*map(text, call.operands), *keywords])
    return eval(f"lambda {', '.join(parameters.values())}: nn.{call.operator}({arguments})", scope)


def _of_file(
    ready: Callable[..., Run],
    library: Any,
    drop_in: Any,
    content: bytes,
    arrays: Sequence[Array],
    threads: int,
) -> Contest:
    def loaded() -> Run:
        return partial(fv.load(content), *arrays)

    rival = ready(library, content, arrays, threads)
    return Contest(rival, (loaded, partial(ready, drop_in, content, arrays, threads)))


def _session(library: Any, content: bytes, arrays: Sequence[Array], threads: int) -> Run:
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = library.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    feeds = {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
    return partial(session.run, None, feeds)


def _interpreter(
    library: Any, content: bytes, arrays: Sequence[Array], threads: int, **options: Any
) -> Run:
    interpreter = library.Interpreter(model_content=content, num_threads=threads, **options)
    interpreter.allocate_tensors()
    feeds = [(x["index"], a) for x, a in zip(interpreter.get_input_details(), arrays, strict=True)]
    outputs = [each["index"] for each in interpreter.get_output_details()]

    def run() -> list[Array]:
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run
