"""`ai_edge_litert.options`: where and how a `CompiledModel` runs."""

from __future__ import annotations

import warnings

from foveal.interop.litert.cpu_kernel_mode import CpuKernelMode as CpuKernelMode
from foveal.interop.litert.cpu_options import CpuOptions
from foveal.interop.litert.errors import NPUS, UnsupportedFeatureError
from foveal.interop.litert.gpu_options import GpuOptions
from foveal.interop.litert.hardware_accelerator import HardwareAccelerator
from foveal.interop.litert.intel_openvino_options import *  # noqa: F403
from foveal.interop.litert.qualcomm_options import *  # noqa: F403
from foveal.runtime.options import OptionArguments

_BACKENDS = {HardwareAccelerator.GPU: "opencl", HardwareAccelerator.CPU: "cpu"}


class Options:
    """LiteRT's options for a `CompiledModel`: its accelerators, and their settings."""

    def __init__(
        self,
        hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU,
        cpu_options: CpuOptions | None = None,
        gpu_options: GpuOptions | None = None,
        qualcomm_options: None = None,
        intel_openvino_options: None = None,
    ) -> None:
        self.hardware_accelerators = hardware_accelerators
        self.cpu_options = cpu_options or CpuOptions()
        self.gpu_options = gpu_options or GpuOptions()

    @classmethod
    def create(cls) -> Options:
        return cls()

    qualcomm_options = property(NPUS.function("qualcomm_options"))
    intel_openvino_options = property(NPUS.function("intel_openvino_options"))

    def for_load(self) -> OptionArguments:
        """The options of `foveal.load` that these mean.

        Without the CPU among the accelerators, what the GPU cannot take is an error.
        """
        wanted = HardwareAccelerator(self.hardware_accelerators)
        backends = [name for accelerator, name in _BACKENDS.items() if accelerator in wanted]
        if not backends:
            raise UnsupportedFeatureError(f"Foveal runs on a CPU or a GPU, not on {wanted!r}")
        if HardwareAccelerator.NPU in wanted:
            warnings.warn("the NPU is passed over, as Foveal drives none", stacklevel=4)
        if HardwareAccelerator.GPU in wanted and self.gpu_options.infinite_float_capping:
            raise UnsupportedFeatureError("GpuOptions.infinite_float_capping is not implemented")
        options: OptionArguments = {"backends": backends}
        if HardwareAccelerator.CPU not in wanted:
            options["fallback"] = False
        if self.cpu_options.num_threads > 0:
            options["threads"] = self.cpu_options.num_threads
        return options
