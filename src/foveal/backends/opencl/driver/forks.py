"""Refuses OpenCL in a forked child, where it would wait for ever on threads that are gone."""

from __future__ import annotations

import os

from foveal.core.errors import DeviceError


class _ForkGuard:
    """Tracks whether the driver was started in this process or inherited from its parent."""

    def __init__(self) -> None:
        self._is_started = self._is_inherited = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._inherit)

    def _inherit(self) -> None:
        self._is_inherited = self._is_started

    def claim(self) -> None:
        """Notes a use of the driver, or raises `DeviceError` if it was inherited."""
        if self._is_inherited:
            raise DeviceError(
                "OpenCL cannot be used in a process that was forked after it was started; "
                "use multiprocessing's 'spawn' method, or fork before the first use of OpenCL"
            )
        self._is_started = True


claim_driver = _ForkGuard().claim
