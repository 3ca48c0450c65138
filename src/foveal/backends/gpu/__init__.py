"""The GPU templates, their cost model and their tuner, for any driver.

A template turns a stage into a `GpuKernel`: IR and a grid of work-groups. It goes by a device's
`Capabilities`, never by its name, and knows no source language: a back end supplies a `Dialect`.
The words are OpenCL's: a work-item is CUDA's thread, a subgroup its warp, a work-group its block,
and local memory its shared memory. A lane is an element of one work-item's vector.

Start at `templates.py`, which picks among `attention/`, `gemm/`, `stencil/`, `primitives/`,
`normalisation.py` and `map.py`. Most templates offer several candidates, of which `tuner.py` may
find another faster than the first.
"""
