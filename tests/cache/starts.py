"""Small models, and a way to start afresh without the cost of a new process."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from formats.onnx_builder import Builder
from formats.onnx_models import with_open_axes

import foveal as fv
from foveal.backends.binaries import origins
from foveal.backends.cpu.target import host_target
from foveal.backends.llvm.compiler import compiler_for
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.registry import open_backend
from foveal.cache import trees
from foveal.formats.network_builder import NetworkBuilder
from foveal.graph.fusion import bodies
from foveal.graph.graph import Node
from foveal.graph.trace.region import Region
from foveal.runtime.api.direct import Direct
from foveal.runtime.compile.program import Program

STAGES = {"read", "trace", "plan", "lower", "compile"}

X = np.random.default_rng(0).standard_normal((2, 96), np.float32)


def dense_model(seed=0, free_axes=()):
    """Its bytes, and ONNX Runtime's result for `X`. One constant is large, and one small."""
    random, g = np.random.default_rng(seed), Builder()
    weights, bias = (random.standard_normal(shape, np.float32) for shape in [(96, 96), 96])
    content, (expected,) = g.finish(g("Relu", g("Add", g("MatMul", g.input(X), weights), bias)))
    return with_open_axes(content, free_axes) if free_axes else content, expected


MODEL, EXPECTED = dense_model()


def assert_right(result, expected=EXPECTED):
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)


def forget_kernels(backend="cpu"):
    """Leaves this process with no kernel that a new one would lack."""
    if backend == "opencl":
        open_backend(backend, 1)._session._programs.clear()
    else:
        compiler_for(host_target().machine)._loaded.clear()
    bodies._chains._known.clear()
    trees._packs.clear()
    for operator in (*vars(fv.cv).values(), *vars(fv.nn).values()):
        if isinstance(operator, Direct):
            operator.forget_programs()


@contextmanager
def new_start(backend="cpu"):
    """Yields a set, which at the end has those of `STAGES` that were done."""
    forget_kernels(backend)
    done, before = set(), origins["compiled"]

    def noting(stage, method):
        return lambda *args, **named: done.add(stage) or method(*args, **named)

    with pytest.MonkeyPatch.context() as patch, fv.options(backends=backend):
        patch.setattr(Region, "start", noting("trace", Region.start))
        patch.setattr(Node, "__init__", noting("trace", Node.__init__))
        patch.setattr(Program, "__init__", noting("plan", Program.__init__))
        patch.setattr(NetworkBuilder, "network", noting("read", NetworkBuilder.network))
        patch.setattr(KernelSchedule, "lower", noting("lower", KernelSchedule.lower))
        yield done
    if origins["compiled"] > before:
        done.add("compile")


COMPILER = ("onnx", "tflite", "foveal.graph", "foveal.ir", "foveal.ops.nn", "foveal.cv")


def warm_process(code, *arguments):
    """Runs `code` twice, with different hash seeds, and checks that `result` is the same.

    Returns that, and the modules of the compiler that the second process imported.
    """
    script = f"import json, sys, numpy as np, foveal as fv\n{code}\n"
    script += "print(json.dumps([result, list(sys.modules)], default=lambda x: x.tolist()))"
    outputs = (output_of(start_python(script, *arguments, PYTHONHASHSEED=n)) for n in (1, 2))
    (cold, _), (warm, modules) = (json.loads(each.splitlines()[-1]) for each in outputs)
    assert warm == cold
    return warm, [name for name in modules if name.startswith(COMPILER)]


def start_python(code, *arguments, **environment):
    given = {k: str(v) for k, v in (os.environ | environment).items() if v is not None}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=given, stdout=subprocess.PIPE, text=True)


def output_of(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output


def replace_contents(path, content):
    """A file that this process may have mapped must not change in place."""
    path.unlink(missing_ok=True)
    path.touch(0o600)
    path.write_bytes(content)
