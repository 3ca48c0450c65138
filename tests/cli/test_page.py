"""The page of `explain --html`, in a real browser. A second page frames it, and uses it."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from cli.tool_models import make_reference_refuse, residual_blocks, save
from conftest import missing
from onnx.helper import make_node

import foveal as fv
from foveal.tools.explanation import explain
from foveal.tools.page import as_page

NAME = "a \"b\" 'c'\n</script><script>alert(1)</script><img src=x><!-- &amp; $style \u2028"
BLOCKS = 75

DRIVER = """<!DOCTYPE html>
<iframe src="large.html" width="1400" height="900"></iframe>
<iframe src="chain.html#2"></iframe> <iframe src="empty.html"></iframe>
<iframe src="named.html"></iframe>
<script>
onload = () => {
  const [page, chain, empty, named] = [0, 1, 2, 3].map((number) => frames[number].document);
  const all = (selector, within = page) => [...within.querySelectorAll(selector)];
  const texts = (selector, within) => all(selector, within).map((node) => node.textContent);
  const set = (id, value) => {
    page.getElementById(id).value = value;
    page.getElementById(id).dispatchEvent(new Event("input"));
    return texts(".kernel .number").map(Number);
  };
  const middle = (node) => node.getBoundingClientRect().y + node.getBoundingClientRect().height / 2;
  const seen = {
    title: texts("h1"),
    names: texts(".row .name"),
    markup: all("img, script").length,
    requests: frames[0].performance.getEntriesByType("resource").length,
    rows: all(".kernel").map((row) => texts(".badge, .chip:not(.refused)", row)),
    bounds: texts(".kernel .bound"),
    layers: [texts(".layers", named), texts("dd .layer", named), texts("th .layer", named)],
    layerMarkup: all("img, script", named).length,
    edges: all(".edge").length,
    drift: middle(all(".vertex").at(-1)) - middle(all("#rows .row").at(-1)),
    refusals: texts("#refusals li"),
    linked: texts("#details h2, #details dd", chain),
    empty: texts("#details, .row .name", empty),
  };
  page.getElementById("kernel-3").click();
  seen.clicked = { facts: texts("dd"), source: texts("#source"), dots: all(".dot").length };
  page.getElementById("rows").dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowDown" }));
  seen.next = texts("#details h2");
  seen.slowest = set("order", "time");
  seen.filtered = set("filter", "CPU sigmoid");
  document.body.replaceChildren(JSON.stringify(seen));
};
</script>"""


def run_in_browser(page, profile):
    browser = shutil.which("chromium") or missing("chromium is not on PATH")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update", "enable-logging=stderr"]
    flags += ["allow-file-access-from-files", f"user-data-dir={profile}", "dump-dom"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags), page.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    # An exception, or a request that the page's policy blocks, is logged to the console.
    assert ":CONSOLE" not in done.stderr
    return json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.S)[1]))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "large.onnx"
    residual_blocks(path, BLOCKS, f"in {NAME}", f"out {NAME}")
    with pytest.MonkeyPatch.context() as monkeypatch:
        make_reference_refuse(monkeypatch, "sigmoid", NAME)
        return explain(fv.load(path, backends="reference", threads=1), title=NAME)


@pytest.fixture(scope="module")
def seen(large, tmp_path_factory):
    folder, image = tmp_path_factory.mktemp("pages"), np.zeros((40, 60), np.uint8)
    chain = fv.jit(lambda gray: fv.cv.equalize_histogram(fv.cv.box_blur(gray)))
    others = {"chain": chain, "empty": fv.jit(lambda gray: gray)}
    pages = {name: explain(function, image, timed=False) for name, function in others.items()}
    nodes = [make_node("Relu", ["x"], ["a"], NAME), make_node("Exp", ["a"], ["y"], "long" * 10**5)]
    pages["named"] = explain(fv.load(save(folder / "named.onnx", nodes)), timed=False)
    for name, explanation in {**pages, "large": large}.items():
        (folder / f"{name}.html").write_text(as_page(explanation), "utf-8")
    (folder / "driver.html").write_text(DRIVER)
    return run_in_browser(folder / "driver.html", folder / "profile")


def test_text_from_the_model_stays_text(seen):
    assert seen["title"] == [NAME] and seen["names"] == [f"in {NAME}", f"out {NAME}"]
    assert seen["refusals"] == [f"sigmoid on reference: {NAME} ({BLOCKS} times)"]
    assert seen["markup"] == 2, "only the page's own record and script"


def test_layer_names_stay_short_lines_of_text(seen):
    (row,), panel, table = seen["layers"]
    marked_up, long = panel
    assert marked_up == NAME.replace("\n", r"\n").replace("\u2028", r"\u2028")
    assert len(long) == 300 and long.endswith("long")
    assert row == ", ".join(panel) and table == panel and seen["layerMarkup"] == 2


def test_the_page_asks_for_nothing(seen):
    assert seen["requests"] == 0


def test_every_kernel_has_a_row_and_every_read_an_edge(seen, large):
    assert len(seen["rows"]) == 300
    assert seen["rows"] == [[kernel.backend, *kernel.operators] for kernel in large.plan.kernels]
    assert seen["edges"] == 5 * BLOCKS + 1
    assert seen["drift"] == pytest.approx(0, abs=1), "the drawing keeps step with the rows"


def test_a_click_shows_the_source_the_refusal_and_the_roofline(seen, large):
    facts = seen["clicked"]["facts"]
    assert seen["clicked"]["source"] == [large.plan.kernels[2].source]
    assert f"sigmoid on reference: {NAME}" in facts
    assert seen["clicked"]["dots"] == BLOCKS
    bound = large.times[2].bound.name
    assert any(fact.startswith(f"{bound}, ") for fact in facts)
    assert seen["bounds"][0] == bound and len(seen["bounds"]) == BLOCKS
    assert seen["next"] == ["#4 dense + add"]


def test_rows_can_be_sorted_and_filtered(seen, large):
    times = [large.times[number - 1].seconds for number in seen["slowest"]]
    assert len(times) == 300 and times == sorted(times, reverse=True)
    assert sorted(seen["filtered"]) == list(range(3, 300, 4))


def test_an_address_names_a_kernel_of_a_function_that_was_not_timed(seen):
    assert seen["linked"][0].startswith("#2 ")
    assert not any("of the whole" in fact for fact in seen["linked"])


def test_a_plan_may_have_no_kernel(seen):
    assert seen["empty"][:2] == ["input 0", "output 0"] and "no kernel" in seen["empty"][2]
