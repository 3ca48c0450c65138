"""Exports YOLO11n with random weights, as `yolo11n.onnx` in this folder: `export_yolo.py IMAGE`."""

import sys

import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor
from ultralytics import YOLO

torch.manual_seed(0)
yolo = YOLO("yolo11n.yaml")

# Without statistics, its activations die out, and every image would get the same answer.
for layer in yolo.model.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = 1.0
        torch.nn.init.constant_(layer.bias, 1.0)
with torch.no_grad():
    yolo.model.train()(to_tensor(Image.open(sys.argv[1]).resize((256, 256)))[None])
    for branch in yolo.model.model[-1].cv3:
        branch[-1].bias.fill_(-3.5)

yolo.export(format="onnx", imgsz=256, simplify=False, device="cpu")
