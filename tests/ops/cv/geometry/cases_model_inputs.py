"""Letterboxing, normalising and cropping, against OpenCV and NumPy."""

import cv2
import numpy as np
from vision_checks import Case, images, picture

from foveal import cv

SIZES = ((1, 1), (1, 70), (70, 1), (31, 131), (97, 60), (48, 64))
WIDTH, HEIGHT, BARS = 45, 37, (114, 0, 255)
MEAN, STD = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])


def fitted(rows, columns, height, width):
    scale = min(height / rows, width / columns)
    return max(round(rows * scale), 1), max(round(columns * scale), 1)


def letterboxed(x, filter=cv2.INTER_LINEAR, share=0.5):
    rows, columns = fitted(*x.shape[:2], HEIGHT, WIDTH)
    top, left = int((HEIGHT - rows) * share), int((WIDTH - columns) * share)
    small = cv2.resize(x, (columns, rows), interpolation=filter)
    margins = top, HEIGHT - rows - top, left, WIDTH - columns - left
    return cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, value=BARS)


def unletterboxed(x):
    rows, columns = fitted(HEIGHT, WIDTH, *x.shape)
    inner = x[(len(x) - rows) // 2 :, (x.shape[1] - columns) // 2 :][:rows, :columns]
    return cv2.resize(inner, (WIDTH, HEIGHT))


def with_boxes(channels):
    """The whole image, a part, one that overhangs, one upside down, and a point."""
    parts = [[0, 0, 1, 1], [0.2, 0.1, 0.7, 0.45], [-0.3, 0.6, 0.5, 1.4], [1, 0, 0, 1], [0.5] * 4]
    return lambda h, w: (picture(h, w, channels), np.multiply(parts, [h, w, h, w]))


def cropped(x, boxes, border=cv2.BORDER_REPLICATE):
    def crop(top, left, bottom, right):
        across, down = (right - left) / WIDTH, (bottom - top) / HEIGHT
        matrix = np.array([[across, 0, left + across / 2 - 0.5], [0, down, top + down / 2 - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(x, matrix, (WIDTH, HEIGHT), flags=flags, borderMode=border)

    return np.stack([crop(*box) for box in boxes])


def sized(operator, **options):
    return lambda *arrays: operator(*arrays, width=WIDTH, height=HEIGHT, **options)


CASES = [
    Case("letterbox", sized(cv.letterbox, border_value=BARS), letterboxed, images(1, 3), 1, SIZES),
    Case(
        "letterbox-corner-nearest",
        sized(cv.letterbox, border_value=BARS[0], centered=False, interpolation="nearest"),
        lambda x: letterboxed(x, cv2.INTER_NEAREST, share=0),
        sizes=SIZES,
        on_opencl=False,
    ),
    Case("unletterbox", sized(cv.unletterbox), unletterboxed, tolerance=1, sizes=SIZES),
    Case(
        "normalize",
        lambda x: cv.normalize(x, MEAN, STD),
        lambda x: (x - MEAN) / STD,
        images(1, 3),
        sizes=SIZES,
    ),
    Case("crop_and_resize", sized(cv.crop_and_resize), cropped, with_boxes(3), 1, SIZES),
    Case(
        "crop_and_resize-constant",
        sized(cv.crop_and_resize, border="constant"),
        lambda x, boxes: cropped(x, boxes, cv2.BORDER_CONSTANT),
        with_boxes(None),
        1,
        SIZES,
        on_opencl=False,
    ),
]
