"""What ONNX Runtime sets or tells for the whole process."""

from __future__ import annotations

import platform
from dataclasses import dataclass

import foveal
from foveal.interop import versions
from foveal.interop.onnxruntime.providers import get_available_providers

__all__ = [
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_build_info",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


@dataclass
class _Settings:
    """What `set_seed` and `set_global_thread_pool_sizes` have set."""

    seed: int | None = None
    threads: int = 0


settings = _Settings()
"""The process-wide settings, which a session reads when it is made."""


def set_seed(seed: int, /) -> None:
    """Seeds the random operators of the sessions that are made from now on."""
    settings.seed = seed


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Sets the threads of the sessions whose `use_per_session_threads` is off."""
    settings.threads = intra_op_num_threads


def get_version_string() -> str:
    return versions.ONNX_RUNTIME


def get_build_info() -> str:
    return f"Foveal {foveal.__version__}, in place of ONNX Runtime {versions.ONNX_RUNTIME}"


def print_debug_info() -> None:
    print(get_build_info())
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(f"Providers: {', '.join(get_available_providers())}")


def has_collective_ops() -> bool:
    return False


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Does nothing, since Foveal needs none of these libraries."""


def disable_telemetry_events() -> None:
    """Does nothing, since Foveal has no telemetry."""


def enable_telemetry_events() -> None:
    """Does nothing, since Foveal has no telemetry."""


def set_default_logger_severity(level: int, /) -> None:
    """Does nothing, since Foveal writes no log."""


def set_default_logger_verbosity(level: int, /) -> None:
    """Does nothing, since Foveal writes no log."""


def set_default_logger_callback(callback: object, severity: int = 2) -> None:
    """Does nothing, since Foveal writes no log."""
