"""Fixtures for what a machine may lack. A user's run skips without it; with CI set, it fails."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import foveal as fv
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.registry import open_backend
from foveal.cli import main
from foveal.runtime.compile.program import Program

pytest_plugins = ["converter_coverage"]

SHARED = Path(os.environ.get("FOVEAL_TEST_DATA", Path(__file__).resolve().parents[2] / "shared"))
# ONNX Runtime, one of the oracles, reports its use unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Programs are cached only where that is under test: other tests watch or patch the compiler, and
# few of them share a kernel. It is set here, as some compile while they are collected.
os.environ["FOVEAL_CACHE_LIMIT"] = "0"
# Every kernel that a test generates is verified, in child processes too.
os.environ.setdefault("FOVEAL_VERIFY_IR", "1")
# PoCL's LLVM 15 aborts the process on one of the random chains, if it may use AVX-512.
if (_CPUS := Path("/proc/cpuinfo")).exists() and "avx512f" in _CPUS.read_text():
    os.environ.setdefault("POCL_KERNELLIB_NAME", "avx2")

BACKENDS = ("reference", "cpu", "opencl")


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_backend(name):
    try:
        open_backend(name, 1)
    except fv.DeviceError as error:
        missing(str(error))
    return name


@pytest.fixture(scope="session", autouse=True)
def untuned(tmp_path_factory):
    """The tests neither use nor change what has been measured on this machine."""
    os.environ["FOVEAL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public models, images and labels."""
    if not (SHARED / "models").is_dir():
        missing(f"no test data in {SHARED}; set FOVEAL_TEST_DATA to the folder that holds it")
    return SHARED


@pytest.fixture
def schedules(monkeypatch):
    """Every schedule of a network's layer that is lowered."""
    lowered, lower = [], KernelSchedule._lower_layer
    monkeypatch.setattr(KernelSchedule, "_lower_layer", lambda s: lowered.append(s) or lower(s))
    return lowered


@pytest.fixture
def traces(monkeypatch):
    """Has an entry for each time that a model is traced."""
    made, trace = [], Program.__init__
    monkeypatch.setenv("FOVEAL_CACHE_LIMIT", "0")
    monkeypatch.setattr(Program, "__init__", lambda *a, **k: made.append(trace(*a, **k)))
    return made


@pytest.fixture
def opencl():
    return require_backend("opencl")


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs the test once per back end, with that one as the default and no fallback."""
    with fv.options(backends=[require_backend(request.param)], fallback=False):
        yield request.param


class Outcome(NamedTuple):
    status: int
    lines: list[str]
    complaints: list[str]


@pytest.fixture
def foveal(capsys):
    """Runs the command in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(each) for each in arguments])
        output = capsys.readouterr()
        return Outcome(ending.value.code, output.out.splitlines(), output.err.splitlines())

    return call


@pytest.fixture
def in_new_process():
    def call(*arguments, **environment):
        command = [sys.executable, "-m", "foveal", *arguments]
        given = {k: value for k, value in (os.environ | environment).items() if value is not None}
        done = subprocess.run(command, env=given, capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout.splitlines(), done.stderr.splitlines())

    return call


@pytest.fixture
def entry_folder(tmp_path, monkeypatch):
    """Turns on an empty cache, and gives the folder of its entries."""
    monkeypatch.setenv("FOVEAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FOVEAL_CACHE_LIMIT")
    return tmp_path / "cache" / "programs"
