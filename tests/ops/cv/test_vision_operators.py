"""Every row of every family's table, on every back end, against its oracle."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from conftest import BACKENDS
from vision_checks import as_tuple

import foveal as fv

FOLDER = Path(__file__).parent
FAMILIES = {
    path.stem.removeprefix("cases_"): ".".join(path.relative_to(FOLDER).with_suffix("").parts)
    for path in sorted(FOLDER.rglob("cases_*.py"))
}
"""The module of each table: any `cases_*.py` in this folder or below it."""

ROWS = [
    pytest.param(case, backend, id=f"{family}-{case.name}-{backend}")
    for family, module in FAMILIES.items()
    for case in importlib.import_module(f"ops.cv.{module}").CASES
    for backend in BACKENDS
    if case.on_opencl or backend != "opencl"
]


@pytest.mark.parametrize(("case", "backend"), ROWS, indirect=["backend"])
def test_against_the_oracle(case, backend):
    for size in case.sizes:
        inputs = case.inputs(*size)
        found, expected = as_tuple(case.call(*inputs)), as_tuple(case.oracle(*inputs))
        for result, wanted in zip(found, map(np.asarray, expected), strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), size
            np.testing.assert_allclose(
                result.astype(float), wanted, rtol=0, atol=case.tolerance, err_msg=str(size)
            )
        is_exact = all(np.asarray(each).dtype.kind != "f" for each in (*inputs, *found))
        if is_exact and case.tolerance and backend != "reference":
            with fv.options(backends=["reference"]):
                defined = as_tuple(case.call(*inputs))
            for result, wanted in zip(found, defined, strict=True):
                np.testing.assert_array_equal(result, wanted, err_msg=f"{size}: bits differ")
