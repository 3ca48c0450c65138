"""The back ends, which turn fusion groups into running code. They never see an operator.

Read `protocol` first, and then `reference`, the simplest back end. `cpu` and `opencl` are the real
ones: they build kernels with `lowering`, and draw on `llvm` and `gpu`. `registry` finds back ends
by name, `binaries` and `records` keep compiled kernels and measurements in the cache,
`device_array` holds arrays on a device, and `profiling` compares kernels with a device's limits.
"""
