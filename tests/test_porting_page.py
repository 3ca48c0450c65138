"""Runs every row of docs/porting-from-acl.md. Each operator's own tests have an oracle."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
import pytest
from operator_checks import on

import foveal as fv

PAGE = (Path(__file__).parents[1] / "docs" / "porting-from-acl.md").read_text()
ROWS = {
    kernel: re.findall(r"`(.+?)`", calls)
    for kernel, calls in re.findall(r"^\| (\w+) \| (`.+`) \|$", PAGE, re.MULTILINE)
}


@functools.cache
def arrays_of_the_page():
    names = {}
    exec(re.search(r"```python\n(.+?)```", PAGE, re.DOTALL)[1], names)
    return names


def arrays_in(result):
    if isinstance(result, fv.Quantized):
        return arrays_in([result.codes, result.scale, result.zero_point])
    if dataclasses.is_dataclass(result):
        return arrays_in(dataclasses.astuple(result))
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays_in(part)]
    array = np.asarray(result)
    return [array[name] for name in array.dtype.names] if array.dtype.names else [array]


@functools.cache
def result_on(backend, call):
    with fv.options(backends=backend, fallback=False):
        return arrays_in(eval(call, arrays_of_the_page()))


def test_the_page_has_every_kernel_once():
    assert len(ROWS) == PAGE.count("` |\n") == 77


@on("cpu", "opencl")
@pytest.mark.parametrize("kernel", ROWS)
def test_the_row_runs_and_agrees_with_reference(kernel, backend):
    for call in ROWS[kernel]:
        results, expected = result_on(backend, call), result_on("reference", call)
        for result, wanted in zip(results, expected, strict=True):
            assert wanted.size
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4, strict=True)
            else:
                np.testing.assert_array_equal(result, wanted, strict=True)
