"""Runs the node tests of the installed `onnx`, and prints the share that Foveal passes."""

from __future__ import annotations

import argparse
import enum
import re
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

import foveal as fv
from foveal.interop import onnx_backend

_BEYOND_THEIR_GRAPHS = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded")
"""These spell out log(1 + x) for an x below epsilon, and expect x. They are held to epsilon."""


class Outcome(enum.Enum):
    COMPILED = "passed on compiled kernels"
    NO_KERNEL = "passed with no kernel, as views or constants"
    REFERENCE = "passed with work on reference"
    ROUNDED = "not passed: the graph, as written, rounds its expected value away"
    REFUSED = "refused as unsupported"
    FAILED = "wrong, or another error"


class Verdict(NamedTuple):
    outcome: Outcome
    detail: str = ""


def node_cases() -> list[TestCase]:
    # The cases compute their expected results on import, some by overflowing on purpose.
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def is_plain_numeric(case: TestCase) -> bool:
    """Every input and output is a tensor of booleans, or of numbers that NumPy has a type for."""
    assert case.model
    declared = [each.type for each in (*case.model.graph.input, *case.model.graph.output)]
    return all(each.HasField("tensor_type") for each in declared) and all(
        dtype.isbuiltin == 1 and dtype.kind in "biuf"
        for dtype in (
            onnx.helper.tensor_dtype_to_np_dtype(t.tensor_type.elem_type) for t in declared
        )
    )


def judge(case: TestCase, backend: str) -> Verdict:
    assert case.model
    assert case.data_sets
    used: set[str] = set()
    is_rounded = _BEYOND_THEIR_GRAPHS.match(case.name)
    try:
        prepared = onnx_backend.prepare(case.model, backends=backend, fallback=True)
        for given, expected in case.data_sets:
            inputs = list(map(_as_array, given))
            for result, wanted in zip(prepared.run(inputs), map(_as_array, expected), strict=True):
                if wanted.dtype.kind == "f":
                    atol = float(np.finfo(wanted.dtype).eps) if is_rounded else case.atol
                    np.testing.assert_allclose(result, wanted, case.rtol, atol, strict=True)
                else:
                    np.testing.assert_array_equal(result, wanted, strict=True)
            used.update(kernel.backend for kernel in prepared.model.explain(*inputs).kernels)
    except fv.UnsupportedError as error:
        return Verdict(Outcome.REFUSED, str(error))
    except Exception as error:
        return Verdict(Outcome.FAILED, f"{type(error).__name__}: {' '.join(str(error).split())}")
    if is_rounded:
        return Verdict(Outcome.ROUNDED)
    if not used:
        return Verdict(Outcome.NO_KERNEL)
    return Verdict(Outcome.REFERENCE if "reference" in used else Outcome.COMPILED)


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
