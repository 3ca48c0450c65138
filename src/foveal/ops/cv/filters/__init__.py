"""Operators that read a window around each pixel.

The operators are in `blurs`, `linear`, `gradients`, `ranking`, `pyramids` and `padding`. They are
built on `separable`, which is the place to start, and on `correlation`, `weights` and
`sorting_networks`.
"""
