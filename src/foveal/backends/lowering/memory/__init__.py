"""The memory of a segment's kernels.

`buffers` gives each tensor its place, and is where to start. `constants` packs weights once for all
programs, and `bundles` joins small constants into one argument.
"""
