"""The `opencl` back end: the templates of `gpu/`, as OpenCL C 1.2, run through PyOpenCL.

Start at `backend.py`. `probes.py` finds a device's capabilities, `dialect/` renders kernels,
`compiler.py` builds them, and `executable.py` lays out a segment's launches. `driver/` runs such a
layout, and is all that a warm start imports.
"""
