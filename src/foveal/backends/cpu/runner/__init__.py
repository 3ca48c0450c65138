"""Runs compiled kernels. It imports nothing of the compiler, so a warm start needs only this."""
