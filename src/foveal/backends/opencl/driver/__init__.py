"""Devices, buffers and launches, through PyOpenCL."""
