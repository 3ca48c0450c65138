"""The `opencl` back end on a GPU, with data on the device."""
