"""Gives each pixel a class with DeepLab v3, and writes the photo beside a copy tinted by class.

    python examples/segmentation.py deeplabv3.tflite pascal_voc_labels.txt photo.jpg mask.png

Everything from the photo to the tinted copy is one program.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

import foveal as fv
from foveal import cv, nn

BACKGROUND = 0
PALETTE = np.uint8([ImageColor.getrgb(f"hsv({137 * n % 360}, 100%, 100%)") for n in range(256)])


def segmenter(model):
    _, height, width, _ = model.inputs[0].shape

    @fv.jit
    def segment(rgb):
        boxed = cv.letterbox(rgb, width=width, height=height, border_value=128)
        scores = model(cv.normalize(boxed, 127.5, 127.5, like=model.inputs[0]))
        classes = nn.arg_max(scores[0]).astype(np.uint8)
        rows, columns, _ = rgb.shape
        mask = cv.unletterbox(classes, width=columns, height=rows, interpolation="nearest")
        colours = cv.combine_channels([cv.lookup(mask, table) for table in PALETTE.T], "rgb")
        return mask, nn.where(mask[..., None] == BACKGROUND, rgb // 3, rgb // 2 + colours // 2)

    return segment


def main() -> None:
    parser = argparse.ArgumentParser(description="Tints each object in a photo by its class.")
    parser.add_argument("model")
    parser.add_argument("labels", type=Path)
    parser.add_argument("photo")
    parser.add_argument("output")
    arguments = parser.parse_args()

    photo = fv.imread(arguments.photo)
    mask, tinted = segmenter(fv.load(arguments.model))(photo)

    labels = arguments.labels.read_text(encoding="utf-8-sig").splitlines()
    for kind, pixels in zip(*np.unique(mask, return_counts=True), strict=True):
        print(f"{labels[kind]}: {pixels / mask.size:.1%} of the photo")
    Image.fromarray(np.hstack([photo, tinted])).save(arguments.output)


if __name__ == "__main__":
    main()
