"""The `opencl` back end: generated OpenCL C 1.2, run through PyOpenCL."""
