"""Instruction selection: rewrites of vector code into the forms that a processor does best.

Start at `peepholes`, which says how to add one. `instructions`, `x86/instructions` and
`arm/instructions` render the IR's own operations. `gathers`, `masked_loads` and `prefetching`
choose how memory is read.
"""
