"""Real apps, unmodified, give the same answers under `foveal exec` as under Python.

`.ci/check-apps` installs the apps and runs this file, which `make test` does not collect.
"""

import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

SCRIPTS = Path(__file__).with_name("scripts")

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder of its own, with the apps' downloads and telemetry turned off."""

    def run(folder, *arguments, **environment):
        home = tmp_path / folder
        (home / "Ultralytics").mkdir(parents=True)
        (home / "Ultralytics/settings.json").write_text('{"sync": false}')
        settings = {
            "FOVEAL_CACHE_DIR": str(home / "cache"),
            "FOVEAL_CACHE_LIMIT": "4096",
            "FASTEMBED_CACHE_PATH": str(home),
            "HF_HUB_OFFLINE": "1",
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "YOLO_CONFIG_DIR": str(home),
        }
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, cwd=home, env=os.environ | settings | environment, check=True)
        return home

    return run


@pytest.fixture
def both(python, tmp_path):
    """Runs an app on Foveal and on its own engine, and gives the file that each has written."""
    (broken := tmp_path / "broken").mkdir()
    for engine in ("onnxruntime", "ai_edge_litert"):
        (broken / f"{engine}.py").write_text("raise SystemExit('the real engine was imported')")
    path = os.pathsep.join(filter(None, [str(broken), os.environ.get("PYTHONPATH")]))

    def run(*arguments, result):
        theirs = python("theirs", *arguments, result)
        ours = python("ours", "-m", "foveal", "exec", *arguments, result, PYTHONPATH=path)
        assert any((ours / "cache" / "programs").iterdir()), "Foveal compiled nothing"
        assert not (theirs / "cache").exists()
        return ours / result, theirs / result

    return run


def download(repository, *names):
    from huggingface_hub import hf_hub_download

    return [Path(hf_hub_download(repository, name)) for name in names]


def test_fastembed(both):
    files = "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
    folder = download("Xenova/all-MiniLM-L6-v2", *files, "onnx/model.onnx")[0].parent
    ours, theirs = map(np.load, both(SCRIPTS / "embed.py", folder, result="vectors.npy"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert (ours[:3] @ ours[3]).argmax() == 0


def samples_in(path):
    with wave.open(str(path)) as sound:
        return np.frombuffer(sound.readframes(sound.getnframes()), np.int16).astype(int)


def test_piper(both, tmp_path):
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice, _ = download("rhasspy/piper-voices", name, f"{name}.json")
    (text := tmp_path / "text.txt").write_text("The cat is asleep.")
    noiseless = "--noise-scale", 0, "--noise-w-scale", 0
    files = both("-m", "piper", "-m", voice, *noiseless, "-i", text, "-f", result="speech.wav")
    ours, theirs = map(samples_in, files)
    assert len(theirs) > 10_000 and theirs.std() > 1000
    np.testing.assert_allclose(ours, theirs, atol=2**15 / 1000)


def test_rapidocr(both, tmp_path):
    lines = ["Fused kernels for all", "Invoice 20417"]
    page = Image.new("RGB", (480, 320), "white")
    font = ImageFont.load_default(36)
    ImageDraw.Draw(page).multiline_text((40, 60), "\n".join(lines), "black", font, spacing=60)
    page.save(image := tmp_path / "page.png")
    ours, theirs = map(np.load, both(SCRIPTS / "read_text.py", image, result="read.npz"))
    assert list(ours["texts"]) == list(theirs["texts"]) == lines
    np.testing.assert_array_equal(ours["boxes"], theirs["boxes"])
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)


def test_ultralytics_with_a_float_model(both, python, shared):
    photo = shared / "images/astronaut.png"
    model = python("export", SCRIPTS / "export_yolo.py", photo) / "yolo11n.onnx"
    files = both(SCRIPTS / "predict.py", model, photo, result="boxes.npy")
    ours, theirs = map(np.load, files)
    assert len(theirs) >= 5
    np.testing.assert_allclose(ours[:, :4], theirs[:, :4], atol=0.05)
    np.testing.assert_allclose(ours[:, 4:], theirs[:, 4:], atol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["yolo26_256_qdq_int8_od_coco-person-st.onnx", "yolo11n_256_quant_pc_ii_seg_coco80-st.tflite"],
)
def test_ultralytics_with_a_quantized_model(both, shared, name):
    model, photo = shared / "more-models" / name, shared / "images/astronaut.png"
    ours, theirs = map(np.load, both(SCRIPTS / "predict.py", model, photo, result="boxes.npy"))
    # Engines round quantized layers differently, and the steps add up.
    np.testing.assert_allclose(ours[:, :4], theirs[:, :4], atol=0.03 * theirs[:, :4].max())
    np.testing.assert_allclose(ours[:, 4:], theirs[:, 4:], atol=0.05)
