"""Finds faces, and writes the photo with their boxes and landmarks, and a portrait of each below.

    python examples/faces.py face_detection_short_range.tflite photo.jpg faces.png

The model is MediaPipe's. It gives raw offsets from anchors, so decoding and suppression are done
here, in the same program. It is made for faces that fill a good part of the picture.
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw

import foveal as fv
from foveal import cv, nn

SIDE = 128
ANCHORS = np.vstack([nn.grid_anchors(16, 16, [(1, 1)] * 2), nn.grid_anchors(8, 8, [(1, 1)] * 6)])
MOST_FACES = 8
PORTRAIT = 96


def detector(model):
    @fv.jit
    def detect(rgb):
        boxed = cv.letterbox(rgb, width=SIDE, height=SIDE)
        offsets, logits = model(cv.normalize(boxed, 127.5, 127.5, like=model.inputs[0]))
        boxes = nn.decode_boxes(offsets, ANCHORS, [SIDE] * 4, order="xywh", sizes="linear")
        found = nn.select_boxes(boxes, nn.sigmoid(logits), overlap=0.3, limit=MOST_FACES)

        # After its box, each anchor has six landmarks as (x, y) offsets from its centre.
        landmarks = offsets[0, :, 4:].reshape(-1, 6, 2)[..., ::-1] / SIDE + ANCHORS[:, None, :2]
        landmarks = nn.gather(landmarks, found.indices[0])

        faces = cv.unletterbox_boxes(found.boxes[0], boxed.shape, rgb.shape)
        return (
            found.count[0],
            faces,
            found.scores[0],
            cv.unletterbox_boxes(landmarks, boxed.shape, rgb.shape),
            cv.crop_and_resize(rgb, faces, width=PORTRAIT, height=PORTRAIT),
        )

    return detect


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a box around each face in a photo.")
    parser.add_argument("model")
    parser.add_argument("photo")
    parser.add_argument("output")
    arguments = parser.parse_args()

    photo = fv.imread(arguments.photo)
    count, faces, scores, landmarks, portraits = detector(fv.load(arguments.model))(photo)

    picture = Image.fromarray(np.pad(photo, ((0, PORTRAIT), (0, 0), (0, 0))))
    pen = ImageDraw.Draw(picture)
    for number, (top, left, bottom, right) in enumerate(faces[:count]):
        print(
            f"face {scores[number]:.2f} from ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f})"
        )
        pen.rectangle((left, top, right, bottom), outline="lime", width=3)
        for y, x in landmarks[number]:
            pen.circle((x, y), 3, fill="red")
        picture.paste(Image.fromarray(portraits[number]), (number * PORTRAIT, len(photo)))
    picture.save(arguments.output)


if __name__ == "__main__":
    main()
