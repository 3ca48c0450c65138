"""Devices, buffers and launches, through PyOpenCL. It imports nothing of the compiler.

Start at `launch_table.py`, which runs a segment. `session.py` holds an open device and its
programs, `memory.py` its buffers, and `commands.py` makes the native calls.
"""

from foveal.core.errors import DeviceError

# Some platforms have no wheel of it. On Windows, it may also find no OpenCL library.
try:
    import pyopencl  # noqa: F401
except ImportError as error:
    raise DeviceError(
        f"OpenCL needs PyOpenCL, which cannot be imported ({error}); "
        "install your GPU's driver and run `pip install pyopencl`, or use the cpu back end"
    ) from error
