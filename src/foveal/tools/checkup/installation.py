"""The packages and settings that Foveal finds around it."""

from __future__ import annotations

import os
import platform
import warnings
from collections.abc import Iterator
from importlib import metadata

from foveal.cache import folder
from foveal.core.abi import layouts_match
from foveal.core.errors import InputError
from foveal.tools.checkup.diagnosis import Diagnosis, Health

_LIBRARIES = ("numpy", "llvmlite", "pyopencl", "onnx")
_EXTRAS = {
    "demo": ("scikit-image", "`foveal demo`"),
    "video": ("av", "videos in `foveal run`"),
    "dask": ("distributed", "`foveal run --scheduler`"),
}


def software() -> Diagnosis:
    """The versions of Foveal, Python and the libraries, and Foveal's variables."""
    from foveal import __version__

    summary = f"{__version__}, on Python {platform.python_version()}, {platform.platform()}"
    details = {
        "libraries": ", ".join(f"{name} {_version(name) or 'absent'}" for name in _LIBRARIES)
    }
    if not layouts_match():
        details["calls"] = "through Python, as this Python's or NumPy's objects have another layout"
    if settings := [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("FOVEAL_")]:
        details["settings"] = " ".join(settings)
    return Diagnosis("foveal", Health.OK, summary, details)


def cache() -> Diagnosis:
    """Whether the cache is on, can be trusted and can be written to."""
    where, elsewhere = folder.cache_folder(), f"set {folder.FOLDER_VARIABLE} to another folder"
    try:
        limit = folder.size_limit()
    except InputError as error:
        return Diagnosis("cache", Health.FAULT, str(error), remedy="Correct it, or unset it.")
    if not limit:
        remedy = f"Unset {folder.LIMIT_VARIABLE}."
        return Diagnosis("cache", Health.MISSING, "it is turned off", remedy=remedy)
    with warnings.catch_warnings(action="ignore"):
        entries = folder.trusted_folder()
    if not entries and os.path.isdir(where) and os.access(where, os.W_OK):  # noqa: PTH112
        remedy = f"Own it and run `chmod -R go-w` on it, or {elsewhere}."
        return Diagnosis("cache", Health.FAULT, f"others can write to {where}", remedy=remedy)
    if not (entries and os.access(entries, os.W_OK)):
        remedy = f"Make it a folder that you can write to, or {elsewhere}."
        return Diagnosis("cache", Health.FAULT, f"{where} cannot be written to", remedy=remedy)
    used = sum(status.st_size for _, status in folder.listing(entries))
    return Diagnosis(
        "cache", Health.OK, f"{where}, with {used / 2**20:.0f} of {limit >> 20} MiB used"
    )


def extras() -> Iterator[Diagnosis]:
    """Whether the package of each optional feature is installed."""
    for extra, (package, purpose) in _EXTRAS.items():
        if version := _version(package):
            yield Diagnosis(extra, Health.OK, f"{package} {version}, for {purpose}")
        else:
            summary, remedy = f"{package}, for {purpose}", f"pip install {package}"
            yield Diagnosis(extra, Health.MISSING, summary, remedy=remedy)


def _version(package: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=package)), None)
