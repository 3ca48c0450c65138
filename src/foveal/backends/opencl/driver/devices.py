"""Finds and identifies OpenCL devices, and builds source for them."""

from __future__ import annotations

import warnings
from contextlib import suppress

import pyopencl as cl

from foveal.backends.opencl.driver.forks import claim_driver
from foveal.core.errors import DeviceError

_INSTALL_ADVICE = (
    "no OpenCL driver was found; install your GPU's (on Debian and Ubuntu: intel-opencl-icd, "
    "mesa-opencl-icd or nvidia-opencl-icd), or pocl-opencl-icd to run OpenCL on the CPU"
)


def all_devices() -> list[cl.Device]:
    """Every device, GPUs first. A platform that cannot list its devices is passed over."""
    claim_driver()
    found: list[cl.Device] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += [device for device in platform.get_devices() if device not in found]
    return sorted(found, key=lambda device: not _is_gpu(device))


def _is_gpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.GPU)


def choose_device(wanted: str) -> cl.Device:
    """The device that `wanted` names: an index, a part of its or its platform's name, or "".

    Among several matches, it is the first that can build a kernel.
    """
    devices = all_devices()
    if not devices:
        raise DeviceError(_INSTALL_ADVICE)
    if wanted.isdecimal() and int(wanted) < len(devices):
        return devices[int(wanted)]
    matching = [d for d in devices if wanted.lower() in f"{d.name} {d.platform.name}".lower()]
    if not matching or (wanted.isdecimal() and len(wanted) < 3):
        listed = ", ".join(f"{number} ({device.name})" for number, device in enumerate(devices))
        raise DeviceError(f"no OpenCL device matches {wanted!r}; there are {listed}")
    # The last needs no trial: if it is broken, its own error is the one to report.
    return next((device for device in matching[:-1] if _can_build(device)), matching[-1])


def _can_build(device: cl.Device) -> bool:
    with suppress(cl.Error):
        build(cl.Context([device]), "kernel void trial(global int* x) { *x = 1; }")
        return True
    return False


def identity_of(device: cl.Device) -> list[str]:
    """The strings that tell one device and driver from another, for the keys of binaries.

    Every one counts: Mali, for one, tells its driver's build only in the device's version.
    """
    platform = device.platform
    return [
        *(platform.name, platform.vendor, platform.version, platform.profile),
        *(device.name, device.vendor, device.version, device.profile),
        *(device.driver_version, device.opencl_c_version),
        *(platform.extensions, device.extensions),
    ]


def without_compiler_warnings() -> warnings.catch_warnings[None]:
    """A context that hides PyOpenCL's warning of a build log, which some drivers always fill."""
    return warnings.catch_warnings(category=cl.CompilerWarning, action="ignore")


def build(context: cl.Context, source: str, *options: str) -> cl.Program:
    """A program built from source. It avoids PyOpenCL's cache, which unpickles unchecked files."""
    program = cl.Program(context, source)
    with without_compiler_warnings():
        program.build(["-cl-std=CL1.2", "-w", *options], cache_dir=False)  # type: ignore[arg-type]
    return program
