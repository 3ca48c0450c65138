"""A pytest plug-in that fails the run if a converter was never run by the tests of the formats.

A converter counts once it has built its nodes within a test that passed. Each test's list travels
in its report, so it reaches the controller under xdist. A run that leaves out some of those tests
is not judged.
"""

import math
from pathlib import Path

import pytest

from foveal.formats import onnx, tflite
from foveal.formats.converters import Converter

TESTS = Path(__file__).parent
JUDGED_FILES = {*TESTS.glob("formats/test_*.py"), TESTS / "interop/test_onnx_node_cases.py"}
"""They compare with ONNX Runtime, LiteRT and ONNX's own cases."""

PROPERTY = "converters"
SELECTING_OPTIONS = ("keyword", "markexpr", "deselect", "lf", "stepwise", "setuponly", "setupplan")


def describe(format_name, operator, since, until):
    versions = f" from version {since}" * bool(since) + f" before {until}" * (until < math.inf)
    return f"{format_name} {operator}{versions}"


CONVERTERS = {
    converter: describe(format_name, operator, *span)
    for format_name, importer in (("ONNX", onnx), ("TFLite", tflite))
    for operator, versions in importer.CONVERTERS._versions.items()
    for span, converter in versions.items()
}


@pytest.fixture(autouse=True)
def record_converters(request):
    """Lists in the test's report the converters that ran. Not every machine has `shared` models."""
    if request.path not in JUDGED_FILES or "shared" in request.fixturenames:
        yield
        return
    ran, bind = set(), Converter.bind

    def bind_and_record(converter, *args):
        build = bind(converter, *args)

        def build_and_record(*inputs, **named):
            built = build(*inputs, **named)
            ran.add(converter)
            return built

        return build_and_record

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Converter, "bind", bind_and_record)
        yield
    request.node.user_properties.append((PROPERTY, [CONVERTERS[c] for c in ran & {*CONVERTERS}]))


class Coverage:
    """Gathers the reports of a run, and gives the verdict at its end."""

    def __init__(self, config):
        self._config, self._files, self._passed, self._ran = config, set(), set(), set()
        self._never_ran = None

    def pytest_runtest_logreport(self, report):
        self._files.add(self._config.rootpath / report.nodeid.partition("::")[0])
        if report.when == "call" and report.passed:
            self._passed.add(report.nodeid)
        elif report.when == "teardown" and report.nodeid in self._passed:
            self._ran.update(dict(report.user_properties).get(PROPERTY, ()))

    def _is_whole(self):
        is_selective = any(self._config.getoption(name, None) for name in SELECTING_OPTIONS)
        names_tests = any("::" in argument for argument in self._config.args)
        return self._files >= JUDGED_FILES and not (is_selective or names_tests)

    def pytest_sessionfinish(self, session):
        if session.exitstatus == pytest.ExitCode.OK and self._is_whole():
            self._never_ran = sorted({*CONVERTERS.values()} - self._ran)
            if self._never_ran:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if self._never_ran:
            terminalreporter.section(
                "FAILED: no test of the formats ran these converters", red=True
            )
            terminalreporter.line("\n".join(self._never_ran))
        elif self._never_ran is not None:
            terminalreporter.line(f"All {len(CONVERTERS)} converters ran.")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # A worker of xdist sees only some of the tests.
        config.pluginmanager.register(Coverage(config))
