"""Renders kernels as OpenCL C 1.2, with no need of a driver.

Start at `OpenClDialect` in `codegen.py`, which writes statements and memory accesses.
`expressions.py` has the arithmetic, and `instructions.py` the vendors' optional instructions.
"""
