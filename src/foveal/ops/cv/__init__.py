"""The vision operators, a file per family. Images are height x width, or that by channels.

Each definition is traced twice: with its sizes, to check its arguments and find its result's type,
and with run-time extents, for kernels that serve every size. So a check of sizes goes under
`if has_sizes(image)`, and nothing else may depend on them in Python.
"""
