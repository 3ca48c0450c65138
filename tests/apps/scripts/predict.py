"""Finds objects with Ultralytics' predictor: `predict.py MODEL IMAGE RESULT.npy`."""

import sys

import numpy as np
from ultralytics import YOLO

model, image, result = sys.argv[1:]
(found,) = YOLO(model, task="detect").predict(image, imgsz=256, device="cpu")
np.save(result, found.boxes.data.numpy())
