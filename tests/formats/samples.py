"""Arrays for tests: arbitrary, and the same in every run."""

import numpy as np


def floats(*shape):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape, np.float32)


def positive(*shape):
    return np.asarray(np.abs(floats(*shape)) + np.float32(0.25))


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def flags(*shape):
    return floats(*shape) > 0
