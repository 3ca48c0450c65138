"""A converter needs a case: in one of these tests, or among ONNX's own."""

import re
from pathlib import Path

from formats import test_onnx_operators, test_tflite_operators

from benchmarks import conformance
from foveal.formats import onnx, tflite

TESTS = Path(__file__).parents[1]
NAMED = {word for path in TESTS.rglob("*.py") for word in re.findall(r"\w+", path.read_text())}


def without_a_case(importer, table, also=()):
    covered = NAMED | {each.values[0] for each in table.CASES} | set(also)
    return [
        name for name in importer.CONVERTERS.names if re.findall(r"\w+", name)[-1] not in covered
    ]


def test_every_tflite_converter_has_a_case():
    assert without_a_case(tflite, test_tflite_operators) == []


def test_every_onnx_converter_has_a_case():
    official = {node.op_type for case in conformance.node_cases() for node in case.model.graph.node}
    assert without_a_case(onnx, test_onnx_operators, official) == []
