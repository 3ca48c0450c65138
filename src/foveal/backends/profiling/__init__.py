"""Timing kernels, and holding them to a device's limits."""
