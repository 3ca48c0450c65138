"""The plug-in of docs/plug-ins.md, installed in a temporary folder as a package would be."""

import json
import os
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from formats.onnx_builder import Builder
from starts import COMPILER, X, assert_right, output_of, start_python

pytestmark = pytest.mark.usefixtures("entry_folder")

PAGE = (Path(__file__).parents[2] / "docs" / "plug-ins.md").read_text()
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
ENTRY_POINTS = tomllib.loads(BLOCKS["toml"])["project"]["entry-points"]

START = """
import json, sys, numpy as np, foveal as fv
model = fv.load(sys.argv[1], backends=sys.argv[3])
result, modules = model(np.load(sys.argv[2])).tolist(), list(sys.modules)
placed = [k.backend for k in model.explain().kernels] if sys.argv[4:] else None
print(json.dumps([result, modules, placed]))
"""


class Site:
    """A folder of packages, and a model to start in new processes that can see it."""

    def __init__(self, folder):
        self._folder, g = folder, Builder()
        model, (self._expected,) = g.finish(g("Tanh", g("Exp", g("Neg", g.input(X)))))
        (folder / "model.onnx").write_bytes(model)
        np.save(folder / "x.npy", X)

    def install(self, source=BLOCKS["python"], groups=ENTRY_POINTS):
        (self._folder / "ufuncs.py").write_text(source)
        (metadata := self._folder / "ufuncs-1.0.dist-info").mkdir(exist_ok=True)
        sections = (f"[{group}]\nufuncs = {ENTRY_POINTS[group]['ufuncs']}\n" for group in groups)
        (metadata / "entry_points.txt").write_text("".join(sections))

    def start(self, backend="ufuncs", *explain):
        """Checks the result, and gives the modules that it took."""
        files = self._folder / "model.onnx", self._folder / "x.npy"
        path = os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")]))
        process = start_python(START, *files, backend, *explain, PYTHONPATH=path)
        result, modules, self.placed = json.loads(output_of(process))
        assert_right(result, self._expected)
        return modules

    def compiles(self, *arguments):
        return any(name.startswith(COMPILER) for name in self.start(*arguments))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_loader_gives_a_plug_in_warm_starts_until_its_identity_changes(site):
    site.install()
    assert site.compiles("ufuncs", "explain")
    assert site.placed == ["cpu", "ufuncs", "ufuncs"]
    assert not site.compiles()
    site.install(BLOCKS["python"].replace("ufuncs-1.0", "ufuncs-1.0.1"))
    assert site.compiles()


def test_a_plug_in_without_a_loader_starts_cold_each_time(site):
    site.install(groups=["foveal.backends"])
    assert site.compiles()
    assert site.compiles()


def test_a_warm_start_on_built_in_back_ends_scans_no_packages(site):
    site.install()
    site.start("cpu,reference")
    assert not {"ufuncs", "importlib.metadata"} & set(site.start("cpu,reference"))
