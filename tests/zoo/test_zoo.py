import os
import subprocess
import sys

import numpy as np
import pytest

import foveal as fv
from foveal import zoo
from foveal.zoo.weights import Weights

CLASSES = [0, 281, 285, 500, 999]

# ONNX Runtime's logits for `ripples()`, from PyTorch's exports of the same timm checkpoints.
EXPECTED = {
    "mobilenet_v2": [1.12695, -1.36611, 0.07696, -1.00532, -1.11793],
    "resnet18": [-9.07109, -8.56157, -9.16855, -10.07847, -6.28844],
    "resnet50": [-9.45181, -9.74475, -8.79769, -9.23809, -8.67048],
}


def ripples():
    y, x, channel = np.indices((224, 224, 3))
    return (np.sin(x / (3 + channel) + y * y / 900) * np.cos(y / 7 + channel)).astype("f4")[None]


def load_in_new_process(**environment):
    script = "from foveal import zoo; print(zoo.mobilenet_v2(), zoo.labels()[1])"
    return subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("name", zoo.NAMES)
def test_logits_are_those_of_the_original(name):
    logits = getattr(zoo, name)(backends="reference")(ripples())
    assert logits.shape == (1, 1000)
    np.testing.assert_allclose(logits[0, CLASSES], EXPECTED[name], atol=2e-4)


def test_batch_is_free_and_its_images_are_independent():
    model = fv.load("mobilenet_v2", backends="reference")
    logits = model(np.concatenate([-ripples(), ripples()]))
    np.testing.assert_allclose(logits[1, CLASSES], EXPECTED["mobilenet_v2"], atol=2e-4)


def test_batch_norm_is_folded_away():
    plan = zoo.resnet18(backends="reference").explain(ripples())
    operators = [name for kernel in plan.kernels for name in kernel.operators]
    assert operators.count("conv2d") == 20
    assert "batch_norm" not in operators


def test_normalisation_joins_the_model_under_jit():
    from skimage.data import chelsea

    model = zoo.mobilenet_v2()

    @fv.jit(backends="reference")
    def classify(photo):
        return model((photo[None, 38:262, 113:337] - zoo.MEAN) / zoo.STD)

    assert zoo.labels()[classify(chelsea()).argmax()].endswith(" cat")


def test_labels_are_in_the_order_of_the_logits():
    labels = zoo.labels()
    assert (len(labels), labels[10][:9], labels[285]) == (1000, "brambling", "Egyptian cat")


def test_unknown_name_lists_the_known():
    with pytest.raises(fv.ModelError, match="mobilenet_v2, resnet18, resnet50"):
        zoo.network("resnet19")


def test_cached_model_needs_no_network():
    zoo.network("mobilenet_v2"), zoo.labels()
    assert "goldfish" in load_in_new_process(HF_HUB_OFFLINE="1").stdout


def test_failed_download_is_one_line(tmp_path):
    failure = load_in_new_process(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    last_line = failure.stderr.splitlines()[-1]
    assert "ModelError: cannot download model.safetensors of timm/mobilenetv2" in last_line


def test_damaged_weights_say_what_to_do(tmp_path):
    (tmp_path / "cut").write_bytes(b"\xff" * 20)
    with pytest.raises(fv.ModelError, match="delete it to download it again"):
        Weights.read(tmp_path / "cut")
