"""Takes NV12 camera frames to boxes with an SSD model, and writes the frames with their boxes.

    python examples/objects.py ssd.tflite coco_labels.txt objects.png photo.jpg [more photos]

Photos stand in for the camera. They may differ in size, and only the first compiles anything.
The model is TensorFlow's coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite, or one like it.
"""

import argparse
from pathlib import Path

from PIL import Image, ImageDraw

import foveal as fv
from foveal import cv

LEAST_SCORE = 0.5


def detector(ssd):
    _, height, width, _ = ssd.inputs[0].shape

    @fv.jit
    def detect(nv12):
        rgb = cv.convert_color(nv12, "nv12", "rgb")
        boxed = cv.letterbox(rgb, width=width, height=height)
        boxes, classes, scores, _ = ssd(boxed[None])
        return cv.unletterbox_boxes(boxes[0], boxed.shape, rgb.shape), classes[0], scores[0]

    return detect


def as_camera_frame(photo):
    height, width = (extent - extent % 2 for extent in photo.shape[:2])
    return cv.convert_color(photo[:height, :width], "rgb", "nv12")


def side_by_side(pictures):
    sheet = Image.new("RGB", (sum(p.width for p in pictures), max(p.height for p in pictures)))
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (sum(p.width for p in pictures[:number]), 0))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a box around each object in some photos.")
    parser.add_argument("model")
    parser.add_argument("labels", type=Path)
    parser.add_argument("output")
    parser.add_argument("photos", nargs="+")
    arguments = parser.parse_args()

    detect = detector(fv.load(arguments.model))
    labels = arguments.labels.read_text(encoding="utf-8-sig").splitlines()
    pictures = []
    for path in arguments.photos:
        photo = fv.imread(path)
        pictures.append(Image.fromarray(photo))
        pen = ImageDraw.Draw(pictures[-1])
        found = detect(as_camera_frame(photo))
        for (top, left, bottom, right), kind, score in zip(*found, strict=True):
            if score >= LEAST_SCORE:
                caption = f"{labels[int(kind)]} {score:.2f}"
                print(
                    f"{path}: {caption} from ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f})"
                )
                pen.rectangle((left, top, right, bottom), outline="lime", width=3)
                pen.text(
                    (left + 6, top + 4),
                    caption,
                    "lime",
                    font_size=16,
                    stroke_width=2,
                    stroke_fill="black",
                )
    side_by_side(pictures).save(arguments.output)


if __name__ == "__main__":
    main()
