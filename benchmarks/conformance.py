"""Runs the node tests of the installed `onnx`, and prints the share that Foveal passes."""

from __future__ import annotations

import argparse
import enum
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

import foveal as fv
from foveal.interop import onnx_backend

_OVERLY_PRECISE = (
    # The expected values hold the rounding errors of a softmax computed wholly in float16.
    "test_attention_4d_causal_fp16_expanded",
    # Where the exact answer is zero, the case expects the rounding error of NumPy's own FFT.
    "test_dft_inverse",
)
"""The cases that need only come within two epsilons of their type."""

_DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""A case that counts a window's overhang as padding. ONNX Runtime is the oracle for it."""

_DRAWN = "test_bernoulli"
"""The prefix of the cases that expect the very numbers that NumPy's generator once drew."""


class Outcome(enum.Enum):
    """How a node test ended."""

    COMPILED = "passed on compiled kernels"
    NO_KERNEL = "passed with no kernel, as views or constants"
    REFERENCE = "passed with work on reference"
    ROUNDED = "not passed, but within two epsilons"
    DISPUTED = "not passed, but the same as ONNX Runtime"
    DRAWN = "not passed, as it expects particular random numbers"
    REFUSED = "refused as unsupported"
    FAILED = "wrong, or another error"


class Verdict(NamedTuple):
    """An outcome, and the reason for it."""

    outcome: Outcome
    detail: str = ""


def node_cases() -> list[TestCase]:
    # The cases compute their expected results on import, some by overflowing on purpose.
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def is_plain_numeric(case: TestCase) -> bool:
    """Whether all inputs and outputs are tensors of booleans, or of numbers of a NumPy type."""
    assert case.model
    declared = [each.type for each in (*case.model.graph.input, *case.model.graph.output)]
    return all(each.HasField("tensor_type") for each in declared) and all(
        dtype.isbuiltin == 1 and dtype.kind in "biuf"
        for dtype in (
            onnx.helper.tensor_dtype_to_np_dtype(t.tensor_type.elem_type) for t in declared
        )
    )


def judge(case: TestCase, backend: str) -> Verdict:
    try:
        return Verdict(_run(case, backend))
    except fv.UnsupportedError as error:
        return Verdict(Outcome.REFUSED, str(error))
    except Exception as error:
        return Verdict(Outcome.FAILED, f"{type(error).__name__}: {' '.join(str(error).split())}")


def _run(case: TestCase, backend: str) -> Outcome:
    assert case.model
    assert case.data_sets
    prepared = onnx_backend.prepare(case.model, backends=backend, fallback=True)
    used: set[str] = set()
    for given, expected in case.data_sets:
        inputs = list(map(_as_array, given))
        results, wanted = prepared.run(inputs), list(map(_as_array, expected))
        try:
            _compare(results, wanted, case.rtol, case.atol)
        except AssertionError:
            if case.name.startswith(_DRAWN):
                _compare([each * (1 - each) for each in results], [0 * w for w in wanted], 0, 0)
                return Outcome.DRAWN
            if case.name == _DISPUTED:
                _compare(results, _onnx_runtime(case.model, inputs), case.rtol, case.atol)
                return Outcome.DISPUTED
            if not any(re.match(pattern, case.name) for pattern in _OVERLY_PRECISE):
                raise
            _compare(results, wanted, case.rtol, 2 * float(np.finfo(results[0].dtype).eps))
            return Outcome.ROUNDED
        used.update(kernel.backend for kernel in prepared.model.explain(*inputs).kernels)
    if not used:
        return Outcome.NO_KERNEL
    return Outcome.REFERENCE if "reference" in used else Outcome.COMPILED


def _compare(results: Sequence[Any], expected: Sequence[Any], rtol: float, atol: float) -> None:
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol, atol, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)


def _onnx_runtime(model: onnx.ModelProto, inputs: Sequence[Any]) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, on import.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def _as_array(tensor: Any) -> Any:
    is_stored = isinstance(tensor, onnx.TensorProto)
    return numpy_helper.to_array(tensor) if is_stored else np.asarray(tensor)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.conformance", description=__doc__)
    parser.add_argument("--backend", default="cpu", help="default: %(default)s, with fallback")
    parser.add_argument("--match", default="", help="only cases whose names match this pattern")
    parser.add_argument("--refusals", action="store_true", help="list the refused cases too")
    arguments = parser.parse_args()

    cases = [c for c in node_cases() if is_plain_numeric(c) and re.search(arguments.match, c.name)]
    if not cases:
        parser.error(f"no case matches {arguments.match!r}")
    counts: Counter[Outcome] = Counter()
    for case in cases:
        outcome, detail = judge(case, arguments.backend)
        counts[outcome] += 1
        if outcome is Outcome.FAILED or (outcome is Outcome.REFUSED and arguments.refusals):
            print(f"{outcome.name} {case.name}: {detail:.300}", flush=True)
    print(f"onnx {onnx.__version__} on {arguments.backend}: {len(cases)} plain numeric cases")
    for outcome in Outcome:
        print(f"{counts[outcome]:6} {counts[outcome] / len(cases):6.1%}  {outcome.value}")
    if counts[Outcome.FAILED]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
