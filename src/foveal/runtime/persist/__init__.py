"""Artifacts in the cache, and kernels in files of saved programs."""
