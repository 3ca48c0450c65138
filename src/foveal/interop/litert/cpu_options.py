"""`ai_edge_litert.cpu_options`."""

from dataclasses import dataclass

from foveal.interop.litert.cpu_kernel_mode import CpuKernelMode

__all__ = ["CpuKernelMode", "CpuOptions"]


@dataclass
class CpuOptions:
    """The settings of a `CompiledModel` on the CPU. Only `num_threads` has an effect."""

    num_threads: int = 0

    # These steer LiteRT's own kernels.
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""
