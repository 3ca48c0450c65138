"""The example `edges.py`, run as a user would."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage import data

SCRIPT = Path(__file__).resolve().parents[4] / "examples" / "edges.py"


def test_it_prints_the_plans_and_draws_the_edges_beside_the_photo(tmp_path):
    command = [sys.executable, SCRIPT]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "sobel" in printed.stdout and "canny" in printed.stdout
    photo, steep, thin = np.hsplit(np.asarray(Image.open(tmp_path / "edges.png")), 3)
    np.testing.assert_array_equal(photo, data.astronaut())
    smooth = cv2.GaussianBlur(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), (5, 5), 0)
    np.testing.assert_array_equal(thin[..., 0], cv2.Canny(smooth, 40, 120))
    assert thin.mean() < steep.mean() < 128
