"""`ai_edge_litert.hardware_accelerator`."""

import enum


class HardwareAccelerator(enum.IntFlag):
    CPU = 1
    GPU = 2
    NPU = 4
