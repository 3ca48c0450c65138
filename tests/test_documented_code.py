"""Whole examples run as they are written, and fragments call only what there is."""

import ast
import inspect
import operator
import re
from doctest import DocTestParser
from pathlib import Path

import pytest
from conftest import missing

import foveal as fv

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in sorted(ROOT.glob("docs/**/*.md")) if "```python" in page.read_text("utf-8")
]


def run_first_example(page):
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[1], names := {})
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_call_of_foveal_fits_its_signature(page):
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
        code = "".join(each.source for each in DocTestParser().get_examples(block)) or block
        for call in (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)):
            name = re.fullmatch(r"fv\.([\w.]+)|((?:cv|nn)\.[\w.]+)", ast.unparse(call.func))
            if name:
                signature = inspect.signature(operator.attrgetter(name[1] or name[2])(fv))
                named = {each.arg: None for each in call.keywords if each.arg not in (None, "out")}
                assert signature.bind_partial(*call.args, **named), ast.unparse(call)


def test_the_readme_finds_the_cat(capsys):
    try:
        run_first_example("README.md")
    except fv.ModelError as error:
        missing(str(error))
    first_line, *plan = capsys.readouterr().out.splitlines()
    assert f"# {first_line}," in (ROOT / "README.md").read_text()
    assert "resize + subtract + divide" in plan[1]


@pytest.mark.parametrize("name", ["blurred", "mask"])
def test_the_vision_page_gives_two_images(name):
    assert run_first_example("docs/vision.md")[name].shape == (300, 451)


def test_the_opencl_page_brings_its_result_back(opencl):
    assert run_first_example("docs/opencl.md")["pixels"].shape == (480, 640)


def test_the_tools_page_writes_two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_first_example("docs/tools.md")
    assert all("box_blur" in Path(name).read_text("utf-8") for name in ("plan.html", "trace.json"))


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_cache_page_uses_the_programs_that_it_saves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_first_example("docs/cache.md")["blurred"].shape == (480, 640)


def test_the_profiling_page_times_a_convolution():
    assert "conv2d" in run_first_example("docs/profiling.md")["profile"].kernels[0].operators


def test_the_reliability_page_meets_a_limit(capsys):
    run_first_example("docs/reliability.md")
    assert "over the limit of 1,048,576" in capsys.readouterr().out
