"""The `cpu` back end: kernels in explicit vectors, compiled by LLVM in this process.

Start at `backend`, which picks one of the `templates` for each stage. A template writes loops, with
`vectorize` for the innermost ones and `isel` for their best instructions, and returns a `launch`.
`codegen` writes that as LLVM IR. `segments` compiles a segment's kernels and lays them out as plain
data, which `runner` runs with the native code in `routines`.
"""
