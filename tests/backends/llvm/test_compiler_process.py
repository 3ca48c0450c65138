"""The child process that shares LLVM's work. Nothing but speed may depend on it."""

import itertools
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import foveal as fv
from foveal.backends.cpu import compiling
from foveal.backends.llvm.compiler import compiler_for
from foveal.backends.llvm.compiler_process import CompilerProcess

X = np.random.default_rng(0).standard_normal((9, 9), np.float32)
_addends = itertools.count(7001)


def new_function():
    """Its kernels have never been compiled."""
    addend = next(_addends) / 1024
    return (lambda x: (x @ X + addend) @ X - addend), (X @ X + addend) @ X - addend


@pytest.fixture
def children(monkeypatch):
    """Every segment of several kernels starts a process, which is listed here."""
    started, start = [], subprocess.Popen
    monkeypatch.setattr(compiling, "CHARACTERS_WORTH_A_PROCESS", 0)
    monkeypatch.setattr(compiling, "usable_cores", lambda: 2)
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    return started


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_it_makes_the_same_object_code_as_this_process():
    [program] = fv.jit(new_function()[0], backends="cpu").programs(X)
    launches = [launch for step in program.steps for launch in step.schedule.launches]
    compiler = compiler_for(launches[0].target.machine)
    process = CompilerProcess(compiler.machine)
    with process.stopping():
        process.start()
        for number, launch in enumerate(launches):
            process.submit(str(number), launch.source)
        wait_until(lambda: len(process.finished) == len(launches))
    assert list(process.finished.values()) == [compiler.object_code(x.source) for x in launches]


def test_its_code_is_used_and_it_is_gone_afterwards(children, monkeypatch):
    def wait_for_it(backlog):
        wait_until(lambda: backlog.process.finished)

    monkeypatch.setattr(compiling._Backlog, "compile_newest", wait_for_it)
    monkeypatch.setattr(sys, "setswitchinterval", None)
    function, expected = new_function()
    np.testing.assert_allclose(fv.jit(function, backends="cpu")(X), expected, atol=1e-3)
    assert children and all(child.returncode is not None for child in children)


def test_an_interrupt_ends_it(children, monkeypatch):
    def interrupt(backlog):
        wait_until(lambda: children)
        raise KeyboardInterrupt

    monkeypatch.setattr(compiling._Backlog, "compile_newest", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fv.jit(new_function()[0], backends="cpu")(X)
    wait_until(lambda: children[0].returncode is not None)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs the commands of POSIX")
@pytest.mark.parametrize("command", [None, "false", "echo", "cat"])
def test_an_interpreter_that_does_not_work_costs_nothing(command, children, tmp_path, monkeypatch):
    if command:
        (tmp_path / "python").symlink_to(shutil.which(command))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    function, expected = new_function()
    np.testing.assert_allclose(fv.jit(function, backends="cpu")(X), expected, atol=1e-3)


def test_a_program_that_embeds_python_is_not_started_again(children, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("echo"))
    fv.jit(new_function()[0], backends="cpu")(X)
    assert not children
