"""The GPUs that Linux knows of, and what each needs before OpenCL can reach it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from foveal.tools.checkup.diagnosis import Diagnosis, Health

_INTEL = "Install intel-opencl-icd."
_MESA = "Install a recent mesa-opencl-icd, and set RUSTICL_ENABLE={}."
_VENDOR = "Install {} from the board's maker, and put its path in a file /etc/OpenCL/vendors/*.icd."

_BY_KERNEL_DRIVER = {
    "i915": ("Intel", _INTEL),
    "xe": ("Intel", _INTEL),
    "amdgpu": ("AMD", _MESA.format("radeonsi")),
    "panfrost": ("Mali", _MESA.format("panfrost")),
    "panthor": ("Mali", _MESA.format("panfrost")),
    "msm": ("Adreno", _MESA.format("freedreno")),
    "msm_dpu": ("Adreno", _MESA.format("freedreno")),
    "v3d": ("VideoCore", _MESA.format("v3d")),
}
_BY_DEVICE_FILE = {
    "mali0": ("Mali", _VENDOR.format("libmali")),
    "kgsl-3d0": ("Adreno", _VENDOR.format("Qualcomm's OpenCL library")),
    "nvidiactl": (
        "NVIDIA",
        "Install nvidia-opencl-icd. A container that has the library needs the line "
        "libnvidia-opencl.so.1 in /etc/OpenCL/vendors/nvidia.icd.",
    ),
}


def unreached_gpus(root: Path = Path("/")) -> Iterator[Diagnosis]:
    """Each GPU that Linux knows of, with a remedy, for a machine where OpenCL lists none."""
    for path, (kind, remedy) in _device_files(root):
        if not path.exists():
            remedy = f"Give this container the device, as with --device {path}."
        elif not os.access(path, os.R_OK | os.W_OK):
            remedy = f"Join the group that owns {path}, often render or video, and log in again."
        summary = f"OpenCL does not reach the {kind} GPU at {path}"
        yield Diagnosis("opencl", Health.MISSING, summary, remedy=remedy)


def _device_files(root: Path) -> Iterator[tuple[Path, tuple[str, str]]]:
    for node in sorted(root.glob("sys/class/drm/renderD*")):
        if known := _BY_KERNEL_DRIVER.get((node / "device/driver").resolve().name):
            yield root / "dev/dri" / node.name, known
    for name, known in _BY_DEVICE_FILE.items():
        if (path := root / "dev" / name).exists():
            yield path, known
