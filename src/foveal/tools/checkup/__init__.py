"""`foveal doctor`: finds what this machine offers, tries it, and says how to mend it.

Start at `diagnoses`. Whatever loads a driver runs in a process of its own (`isolation.py`).
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import entry_points

from foveal.backends.registry import ENTRY_POINT_GROUP, canonical_name
from foveal.core.errors import DeviceError
from foveal.tools.checkup import installation
from foveal.tools.checkup.diagnosis import Diagnosis, Health
from foveal.tools.checkup.gpus import unreached_gpus
from foveal.tools.checkup.isolation import in_own_process
from foveal.tools.checkup.opencl import survey, vendors_folder
from foveal.tools.checkup.trial import run_trial

_NOTABLE_FEATURES = ("avx", "amx", "fma", "f16c", "neon", "dotprod")
_NO_DRIVER = (
    "For a GPU, install its OpenCL driver; on Debian and Ubuntu that is intel-opencl-icd, "
    "mesa-opencl-icd or nvidia-opencl-icd. pocl-opencl-icd runs OpenCL on the CPU."
)


def diagnoses(required: Sequence[str] = ()) -> Iterator[Diagnosis]:
    """The result of each check, as it is made.

    With `required` back ends, only those are tried, and one that is absent is a fault.
    """
    names = list(map(canonical_name, required))
    yield installation.software()
    if not names:
        yield _processor("cpu")
        yield from _opencl(tries_devices=True)
    for name in names or sorted(entry_points(group=ENTRY_POINT_GROUP).names):
        kind = name.partition(":")[0]
        yield (diagnosis := _processor(name) if kind == "cpu" else _tried(name, {}))
        if kind == "opencl" and diagnosis.is_fault:
            yield from _opencl(tries_devices=False)
    yield installation.cache()
    yield from installation.extras()


def _tried(backend: str, details: Mapping[str, str], remedy: str | None = None) -> Diagnosis:
    try:
        device = in_own_process(functools.partial(run_trial, backend))
    except DeviceError as error:
        return Diagnosis(backend, Health.FAULT, str(error), details, remedy)
    return Diagnosis(backend, Health.OK, device, {**details, "trial": "float32 and int8 are right"})


def _processor(backend: str) -> Diagnosis:
    from foveal.backends.cpu import target

    runnable = [each.name for each in target.runnable_instruction_sets()]
    features = sorted(each for each in target.host_features() if each.startswith(_NOTABLE_FEATURES))
    details = {"features": " ".join(features) or "none of use", "targets": " ".join(runnable)}
    if not runnable:
        return _tried(backend, details, "Use the opencl or the reference back end.")
    remedy = f"Set {target.TARGET_VARIABLE} to one of the targets, trying each from the first."
    return _tried(backend, details, remedy)


def _opencl(*, tries_devices: bool) -> Iterator[Diagnosis]:
    try:
        devices, silent_drivers = in_own_process(survey)
    except DeviceError as error:
        remedy = f"Move the files out of {vendors_folder()} in turn, to find the faulty driver."
        yield Diagnosis("opencl", Health.FAULT, f"cannot list the devices: {error}", remedy=remedy)
        return
    for number, device in enumerate(devices if tries_devices else ()):
        remedy = "Update its driver. Until then, name another device, or use cpu."
        diagnosis = _tried(f"opencl:{number}", device.details, remedy)
        named = replace(diagnosis, summary=f"{device.name}: {diagnosis.summary}")
        yield named if diagnosis.is_fault else diagnosis
    yield from silent_drivers
    gpus = [] if any(device.is_gpu for device in devices) else list(unreached_gpus())
    yield from gpus
    if tries_devices and not (devices or gpus):
        yield Diagnosis("opencl", Health.MISSING, "there is no OpenCL device", remedy=_NO_DRIVER)
