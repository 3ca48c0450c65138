"""The plug-in that finds converters which no test runs, on a suite of its own."""

import os
import shutil
import subprocess
import sys

import converter_coverage
import pytest

SUITE = """
import pytest
from formats.onnx_models import node_model
from formats.samples import floats
import foveal as fv

def load(operator, *constants, **attributes):
    model = node_model(operator, floats(2, 3), *constants, **attributes)
    return fv.load(model.SerializeToString(), backends="reference")

def test_runs():
    load("Softmax", opset=13)

def test_only_mentions():
    assert "Relu"

def test_is_refused():
    with pytest.raises(fv.ModelError):
        load("Reshape", [7])

@pytest.mark.xfail
def test_gives_a_wrong_answer():
    assert not load("Neg")
"""


@pytest.fixture
def run_suite(tmp_path):
    shutil.copy(converter_coverage.__file__, tmp_path)
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["converter_coverage"]')
    for name, text in {
        "formats/test_some.py": SUITE,
        "interop/test_onnx_node_cases.py": "def test_nothing(): pass",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    folders = [str(tmp_path), str(converter_coverage.TESTS), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "--rootdir=.", *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout.splitlines()

    return run


def test_a_converter_counts_only_if_it_ran_in_a_test_that_passed(run_suite):
    status, lines = run_suite()
    never_ran = set(lines) & set(converter_coverage.CONVERTERS.values())
    assert status == 1
    assert set(converter_coverage.CONVERTERS.values()) - never_ran == {
        "ONNX Softmax from version 13"
    }


@pytest.mark.parametrize("arguments", [["formats"], ["-k", "runs or nothing"]], ids=str)
def test_a_partial_run_is_not_judged(run_suite, arguments):
    status, lines = run_suite(*arguments)
    assert status == 0 and not any("converters" in line for line in lines)
