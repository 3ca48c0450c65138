"""Runs compiled kernels. It imports nothing of the compiler, so a warm start needs only this.

A run is one native call, which works out the sizes for its shapes and then calls each step's
kernel. Start at `abi`, which defines that call, and `steps`, which makes it. The native code itself
is in `../routines`.
"""
