"""Medians, morphology and the suppression of non-maxima."""

from functools import partial

import cv2
import numpy as np
from ops.cv.filters.filter_oracles import BORDERS, ROOMY_SIZES, of_rank, windows
from scipy import ndimage
from vision_checks import Case, images, picture

from foveal import cv

RNG = np.random.default_rng(3)
CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (5, 5))
ELLIPSE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 7))
DISK = np.array([[0, 1, 1, 1, 0], *[[1] * 5] * 3, [0, 1, 1, 1, 0]])
LOPSIDED = np.array([[1, 0, 0, 1], [0, 0, 0, 1], [1, 0, 1, 1]])
SMALL_SIZES = ((1, 1), (5, 15), (20, 66))


def ranking(name, call, mask, rank, channels=None, dtype=np.uint8, border="replicate", **row):
    value = (200, 30, 99) if channels == 3 else 120
    if border == "valid":
        row["sizes"] = ROOMY_SIZES
    return Case(
        name,
        partial(call, border=border, border_value=value),
        lambda x: of_rank(x, mask, rank, border, value),
        images(1, channels, dtype),
        **{"on_opencl": False, **row},
    )


def median(name, size, **row):
    mask = np.ones(np.broadcast_to(size, 2))
    return ranking(
        f"median-{name}", partial(cv.median_blur, size=size), mask, mask.size // 2, **row
    )


def dilation(name, size, **row):
    mask = np.ones(np.broadcast_to(size, 2))
    return ranking(f"dilate-{name}", partial(cv.dilate, footprint=size), mask, -1, **row)


def masked(name, mask, rank, **row):
    call = partial(cv.rank_filter, footprint=mask, rank=rank)
    return ranking(f"rank-{name}", call, mask, rank, **row)


def suppressed(x, border="reflect101"):
    around = windows(x, (3, 3), border)
    around = around.reshape(*around.shape[:-2], 9)
    centre = around[..., 4:5]
    stays = (centre >= around[..., :4]).all(-1) & (centre > around[..., 5:]).all(-1)
    return centre[..., 0] * stays


CASES = [
    *(
        Case(
            f"median-{size}-opencv",
            partial(cv.median_blur, size=size),
            partial(cv2.medianBlur, ksize=size),
            images(1, channels),
            on_opencl=size < 7,
        )
        for size, channels in [(1, 3), (3, 3), (5, None), (7, None)]
    ),
    *(median(border, (3, 5), border=border, channels=3) for border in BORDERS),
    median("int16", 3, dtype=np.int16),
    median("uint16", 5, dtype=np.uint16, channels=2),
    median("float32", 3, dtype=np.float32, on_opencl=True),
    median("one-row", (1, 9)),
    median("one-column", (9, 1)),
    median("search", 13, sizes=SMALL_SIZES, on_opencl=True),
    median("search-int16", 13, dtype=np.int16, border="valid"),
    median("search-colour", 13, channels=3, border="constant", sizes=SMALL_SIZES),
    Case("dilate-opencv", cv.dilate, lambda x: cv2.dilate(x, None), images(1, 3)),
    Case("erode-opencv", cv.erode, lambda x: cv2.erode(x, None)),
    Case(
        "erode-21-opencv",
        lambda x: cv.erode(x, 21),
        lambda x: cv2.erode(x, np.ones((21, 21), "u1")),
    ),
    Case(
        "dilate-ellipse-opencv", lambda x: cv.dilate(x, ELLIPSE), lambda x: cv2.dilate(x, ELLIPSE)
    ),
    Case(
        "erode-lopsided-opencv",
        lambda x: cv.erode(x, LOPSIDED),
        lambda x: cv2.erode(x, LOPSIDED.astype("u1"), borderType=cv2.BORDER_REPLICATE),
        on_opencl=False,
    ),
    *(dilation(border, (11, 13), border=border) for border in BORDERS),
    dilation("float32", 5, dtype=np.float32),
    dilation("int16", (1, 3), dtype=np.int16, channels=4),
    ranking("erode-cross", partial(cv.erode, footprint="cross", size=5), CROSS, 0, dtype=np.uint16),
    masked("even-box", np.ones((10, 12)), 0, border="constant", channels=3),
    masked("large-mask", RNG.random((61, 61)) < 0.7, 0, sizes=((1, 1), (9, 70))),
    masked("large-ranked-mask", RNG.random((15, 15)) < 0.7, 20, sizes=SMALL_SIZES),
    masked("lopsided-valid", LOPSIDED, 2, border="valid"),
    masked("lopsided-constant", LOPSIDED, -2, border="constant"),
    masked("box", np.ones((3, 3)), 1),
    *(
        Case(
            f"rank-{name}-{rank}-scipy",
            partial(cv.rank_filter, footprint=name, rank=rank),
            partial(getattr(ndimage, f"{oracle}_filter"), footprint=mask, mode="nearest"),
            on_opencl=(name, rank) == ("disk", "median"),
        )
        for name, mask in [("box", np.ones((3, 3))), ("cross", CROSS[1:4, 1:4]), ("disk", DISK)]
        for rank, oracle in [("min", "minimum"), ("median", "median"), ("max", "maximum")]
    ),
    Case("suppression", cv.non_max_suppression, suppressed, lambda h, w: (picture(h, w) // 16,)),
    Case(
        "suppression-float32",
        partial(cv.non_max_suppression, border="constant"),
        partial(suppressed, border="constant"),
        lambda h, w: (np.rint(picture(h, w, 2, np.float32) * 16) - 4,),
    ),
]
