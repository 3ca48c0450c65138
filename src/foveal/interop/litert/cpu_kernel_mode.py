"""`ai_edge_litert.cpu_kernel_mode`."""

import enum


class CpuKernelMode(enum.IntEnum):
    """Chooses among LiteRT's own kernels, so here they all mean the same."""

    DELEGATE = 0
    XNNPACK = DELEGATE
    REFERENCE = 1
    BUILTIN = 2
