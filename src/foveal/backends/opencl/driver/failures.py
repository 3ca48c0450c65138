"""Turns OpenCL's status codes into errors that name their cause."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyopencl as cl

from foveal.backends.opencl.driver.forks import claim_driver
from foveal.core.errors import DeviceError

_OUT_OF_MEMORY = "the device is out of memory"
_LOST = "the device was lost or ran out of resources, so its arrays may be gone"
_status: Any = cl.status_code
_NVIDIA_FAULT = -9999

_CAUSES: dict[int, str] = {
    _status.MEM_OBJECT_ALLOCATION_FAILURE: _OUT_OF_MEMORY,
    _status.INVALID_BUFFER_SIZE: "the device is out of memory for a buffer this large",
    _status.OUT_OF_HOST_MEMORY: "the driver is out of memory",
    _status.BUILD_PROGRAM_FAILURE: "the driver's compiler could not build the kernels",
    _status.COMPILER_NOT_AVAILABLE: "the driver has no compiler",
    # After a reset by a watchdog, drivers disagree on what to say.
    _status.OUT_OF_RESOURCES: _LOST,
    _status.DEVICE_NOT_AVAILABLE: _LOST,
    _status.INVALID_COMMAND_QUEUE: _LOST,
    _status.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST: _LOST,
    _NVIDIA_FAULT: _LOST,
}


def failure(doing: str, status: int, detail: str = "") -> DeviceError:
    """The error for a status code. `doing` completes "OpenCL failed while"."""
    cause = _CAUSES.get(status, "the driver reported an error")
    detail = detail or _status.to_string(status, "status %d")
    return DeviceError(f"OpenCL failed while {doing}: {cause} ({detail})")


@contextmanager
def reporting_failures(doing: str) -> Iterator[None]:
    """Brackets a use of the driver, and turns PyOpenCL's errors into `DeviceError`."""
    claim_driver()
    try:
        yield
    except cl.Error as error:
        raise failure(doing, error.code, str(error)) from error
