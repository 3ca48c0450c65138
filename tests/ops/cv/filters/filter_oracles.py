"""Window filters as plain NumPy, for the borders, types and options that OpenCV lacks."""

import cv2
import numpy as np

OPENCV_BORDERS = {
    "reflect101": cv2.BORDER_REFLECT_101,
    "replicate": cv2.BORDER_REPLICATE,
    "reflect": cv2.BORDER_REFLECT,
    "wrap": cv2.BORDER_WRAP,
    "constant": cv2.BORDER_CONSTANT,
}
BORDERS = (*OPENCV_BORDERS, "valid")

ROOMY_SIZES = ((15, 15), (16, 33), (20, 66), (31, 131))
"""Large enough for the windows that rows with a "valid" border use."""


def ringed(x, top, right, bottom, left, border, value=0):
    values = np.resize(np.array(value, float), 4).tolist()
    ring = cv2.copyMakeBorder(x, top, bottom, left, right, OPENCV_BORDERS[border], value=values)
    return ring.reshape(*ring.shape[:2], *x.shape[2:])


def windows(x, shape, border, value=0):
    """The window around each sample, along two more axes."""
    rows, columns = shape
    if border != "valid":
        x = ringed(x, rows // 2, (columns - 1) // 2, (rows - 1) // 2, columns // 2, border, value)
    return np.lib.stride_tricks.sliding_window_view(x, shape, axis=(0, 1))


def correlated(x, kernel, border="reflect101", value=0):
    kernel = np.asarray(kernel, float)
    return np.einsum("...ij,ij->...", windows(x, kernel.shape, border, value), kernel)


def as_samples(values, dtype, rounding=np.rint):
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    return np.clip(rounding(values), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def half_up(values):
    return np.floor(values + 0.5)


def bell(size, sigma):
    line = cv2.getGaussianKernel(size, sigma)
    return line @ line.T


def of_rank(x, mask, rank, border="replicate", value=0):
    mask = np.asarray(mask, bool)
    return np.sort(windows(x, mask.shape, border, value)[..., mask], axis=-1)[..., rank]
