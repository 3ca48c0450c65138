"""Arrays between pages that nothing may touch, so that a stray access ends the process."""

import ctypes
import mmap

import numpy as np

_FENCE = 16 * mmap.PAGESIZE
_NO_ACCESS = 0


def fenced(array, *, at_start=False):
    """A copy, whose last byte is next to a fence; or else its first."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _FENCE), np.uint8)
    for fence in (memory[:_FENCE], memory[-_FENCE:]):
        place = ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(_FENCE)
        assert not ctypes.CDLL(None).mprotect(*place, _NO_ACCESS)
    start = _FENCE if at_start else _FENCE + room - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
