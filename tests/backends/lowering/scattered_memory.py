"""Compiles a kernel when the only free pages lie gigabytes apart. It needs a process to itself."""

import ctypes
import mmap

import numpy as np

import foveal as fv
from foveal.backends.llvm import compiler

APART, HOLES = 3 << 30, 8
libc, word = ctypes.CDLL(None), ctypes.c_size_t
libc.mmap.restype = word


def reserve(size):
    return libc.mmap(word(0), word(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, word(0))


def scatter_free_pages():
    start = reserve(APART * HOLES)
    while reserve(mmap.PAGESIZE) > start:  # Linux hands out the highest free page first.
        pass
    for hole in range(1, HOLES):
        libc.munmap(word(start + hole * APART), word(mmap.PAGESIZE))


if __name__ == "__main__":
    linker = compiler._linker
    compiler._linker = lambda generation: scatter_free_pages() or linker(generation)
    x = np.linspace(-2, 2, 40, dtype=np.float32)
    print(np.abs(fv.jit(fv.nn.tanh, backends=["cpu"])(x) - np.tanh(x)).max())
