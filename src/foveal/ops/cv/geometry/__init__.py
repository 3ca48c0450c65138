"""Operators that move pixels: resizes, letterboxing and warps.

`resizing` applies the tables that `resize_tables` makes on the host. `warping` computes its
coordinates in the kernel.
"""
