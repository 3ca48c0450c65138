"""The figures in the docs are those of the benchmarks' records."""

from xml.etree import ElementTree

import pytest

from benchmarks.publishing.chart import ChartRow, as_svg
from benchmarks.publishing.pages import publish, published_files
from benchmarks.records import Record
from benchmarks.report import Listing, Row

SVG = "{http://www.w3.org/2000/svg}"


def row(case, threads, own, rival):
    seconds = {"Rival": rival} | ({"Foveal": own} if own else {})
    return Row(case, threads, ["Foveal"], ["Rival", "Absent"], seconds, ["A note"])


def cells_of(page):
    lines = [line for line in page.read_text().splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "docs").mkdir()
    pages = {
        "README.md": "headlines",
        "docs/performance.md": "cpu-behind",
        "docs/gpu-performance.md": "gpu-summary",
    }
    for page, table in pages.items():
        (tmp_path / page).write_text(
            f"Before\n<!-- published: {table} -->\nOld\n<!-- end -->\nAfter"
        )
    return tmp_path


def record(project, name, tables):
    Record("command", "machine", {}, tables).write(project / f"benchmarks/results/{name}.json")


def test_the_generated_files_are_current():
    stale = [
        path.name for path, text in published_files().items() if path.read_text("utf-8") != text
    ]
    assert not stale, "run `python -m benchmarks publish`"


def test_a_record_reads_back_as_it_was_written(tmp_path):
    times = [row(f"case {n}", None, 0.25, 3) for n in range(9)]
    times[0].details["Error"] = "0"
    tables = {"Times": times, "Sizes": Listing([["Engine", "Peak"], ["Foveal", "1 MiB"]], "Note")}
    written = Record("command", "machine", {"Rival": "1.0"}, tables)
    written.write(tmp_path / "record.json")
    assert Record.read(tmp_path / "record.json") == written


def test_a_summary_owns_up_to_its_worst_case_and_to_failures(project):
    rows = [row("fast", 1, 1, 8), row("slow", 1, 2, 1), row("wrong", 1, None, 1)]
    record(project, "streams", {"Streams": rows})
    publish(project)
    ((link, *figures),) = cells_of(project / "README.md")
    assert link.endswith("(docs/results.md#streams)")
    assert figures == ["Rival", "2 of 3", "2.00x", "0.50x"]
    behind = [cells[1:] for cells in cells_of(project / "docs/performance.md")]
    assert behind == [["slow", "0.50x"], ["wrong", "-"]]
    assert cells_of(project / "docs/gpu-performance.md") == []
    text = (project / "README.md").read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter") and "Old" not in text


def test_a_table_that_was_not_recorded_is_left_out(project):
    record(project, "wide", {"Profiled": [row("case", 1, 1, 2)]})
    publish(project)
    assert [cells[3] for cells in cells_of(project / "README.md")] == ["2.00x"]


def test_a_sweep_shows_its_worst_cases_and_the_mean_of_all(project):
    rows = [row(f"case {n}", 1, 1, 2.0 ** (n - 20)) for n in range(41)]
    record(project, "operators", {"ONNX operators, realistic": rows})
    publish(project)
    *shown, mean = cells_of(project / "docs/results.md")
    assert [cells[0] for cells in shown] == [f"case {n}" for n in range(10)] and mean[-1] == "1.00x"
    assert [cells[1] for cells in cells_of(project / "docs/performance.md")] == ["The worst of 20"]


def test_a_table_of_the_summary_with_no_ratio_is_refused(project):
    record(project, "streams", {"Streams": [row("case", 1, None, 2)]})
    with pytest.raises(SystemExit, match="streams has no ratios under 'Streams'"):
        publish(project)


def test_the_chart_puts_inverse_ratios_equally_far_from_its_line():
    chart = ElementTree.fromstring(as_svg([ChartRow("<a> & b", "", mean=4, worst=0.25)]))
    even = int(chart.find(f"{SVG}line[@class='even']").get("x1"))
    worst, mean = (
        int(chart.find(f"{SVG}circle[@class='{kind}']").get("cx"))
        for kind in ("worst behind", "mean ahead")
    )
    assert worst < even and mean - even == pytest.approx(even - worst, abs=1)
    assert {"<a> & b", "4.00x", "0.25x"} <= {each.text for each in chart.iter(f"{SVG}text")}
