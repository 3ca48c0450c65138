"""Timing kernels, and holding them to a device's limits.

Start at `roofline`, which compares the `work` that a kernel calls for with the device's `peaks`.
`timing` measures.
"""
