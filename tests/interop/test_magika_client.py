"""Magika, which names the types of files, is a real client of ONNX Runtime."""

from pathlib import Path

import magika
import pytest

from foveal.interop import onnxruntime as stand_in

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "Makefile", ROOT / "pyproject.toml", ROOT / ".ci" / "run", Path(__file__)]


def test_it_gives_its_usual_answers(monkeypatch):
    expected = magika.Magika().identify_paths(FILES)
    monkeypatch.setattr(magika.magika, "rt", stand_in)
    results = magika.Magika().identify_paths(FILES)
    assert [each.output.label for each in results] == ["makefile", "toml", "shell", "python"]
    scores = [each.score for each in expected]
    assert [each.score for each in results] == pytest.approx(scores, abs=1e-4)
