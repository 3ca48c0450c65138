"""Reads an image with rapidocr and the models in its wheel: `read_text.py IMAGE RESULT.npz`."""

import sys
from pathlib import Path

import numpy as np
import rapidocr

image, result = sys.argv[1:]
models = Path(rapidocr.__file__).with_name("models")
paths = {
    f"{stage}.model_path": str(next(models.glob(f"*_{stage.lower()}_*.onnx")))
    for stage in ("Det", "Cls", "Rec")
}
read = rapidocr.RapidOCR(params=paths)(image)
np.savez(result, texts=read.txts, scores=read.scores, boxes=read.boxes)
