"""The CPU's loop nests. Each is a `lower_` function that returns a `CpuLaunch`.

`CpuTemplates`, in `../backend.py`, chooses between them. Start at `map`, the simplest. Layers of a
network also have `gemm`, `gemv`, `winograd`, `depth_first`, `attention` and `normalisation`; chains
of images have `stencil` and `transpose`; and `primitives` has one for each tensor that is not
defined element by element.
"""
