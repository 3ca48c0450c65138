"""HOG by OpenCV, and by a plain NumPy scatter for the options that OpenCV lacks."""

import itertools

import cv2
import numpy as np

PEOPLE = cv2.HOGDescriptor.getDefaultPeopleDetector().ravel()


def xy(size):
    """One number or (rows, columns), as OpenCV's (width, height)."""
    return (size, size) if isinstance(size, int) else size[::-1]


def descriptor(
    window=(128, 64), cell=8, block=16, stride=8, bins=9, signed=False, gamma=True, sigma=-1
):
    geometry = map(xy, (window, block, stride, cell))
    return cv2.HOGDescriptor(*geometry, bins, 1, sigma, 0, 0.2, gamma, 64, signed)


def opencv_hog(x, window=None, window_stride=None, padding=0, **options):
    hog = descriptor(window or options.get("block", 16), **options)
    step = xy(window_stride) if window_stride else hog.blockStride
    columns = (x.shape[1] + 2 * xy(padding)[0] - hog.winSize[0]) // step[0] + 1
    return hog.compute(x, step, xy(padding)).reshape(-1, columns, hog.getDescriptorSize())


def opencv_scores(x, weights, window=(128, 64), window_stride=8, padding=0, **options):
    if weights.ndim == 2:
        each = [opencv_scores(x, w, window, window_stride, padding, **options) for w in weights]
        return np.stack(each, axis=-1)
    hog = descriptor(window, **options)
    hog.setSVMDetector(weights.astype(np.float32))
    corners, scores = hog.detect(x, -np.inf, xy(window_stride), xy(padding))
    return scores.reshape(len(np.unique(corners[:, 1])), -1).astype(np.float32)


def scattered_hog(x, norm="l2hys", gamma=True, clip=0.2, bins=9):
    """Blocks of 2 x 2 cells of 8 pixels, 8 apart, with unsigned bins."""
    x = np.atleast_3d(x).astype(float) ** (0.5 if gamma else 1)
    x = np.pad(x, ((1, 1), (1, 1), (0, 0)), "reflect")
    gradients = x[1:-1, 2:] - x[1:-1, :-2] + 1j * (x[2:, 1:-1] - x[:-2, 1:-1])
    gradient = np.take_along_axis(gradients, np.abs(gradients).argmax(2)[..., None], 2)[..., 0]
    lower, fraction = np.divmod(np.angle(gradient) / np.pi * bins - 0.5, 1)
    votes = np.zeros((*gradient.shape, bins))
    for number, share in ((lower, 1 - fraction), (lower + 1, fraction)):
        at = *np.indices(gradient.shape), number.astype(int) % bins
        np.add.at(votes, at, abs(gradient) * share)
    pixels = np.lib.stride_tricks.sliding_window_view(votes, (16, 16), (0, 1))[::8, ::8]
    blocks = np.zeros((*pixels.shape[:2], 2, 2, bins))
    for v, u, row, column in itertools.product(range(16), range(16), range(2), range(2)):
        share = max(8 - abs(v - 3.5 - 8 * row), 0) * max(8 - abs(u - 3.5 - 8 * column), 0) / 64
        window = np.exp(-((v - 8) ** 2 + (u - 8) ** 2) / 32)
        blocks[:, :, column, row] += pixels[..., v, u] * share * window
    blocks = blocks.reshape(*blocks.shape[:2], -1)
    blocks /= np.linalg.norm(blocks, 1 if norm == "l1" else 2, axis=2, keepdims=True) + 0.4 * bins
    if norm == "l2hys":
        blocks = np.minimum(blocks, clip)
        blocks /= np.linalg.norm(blocks, axis=2, keepdims=True) + 1e-3
    return blocks.astype(np.float32)
