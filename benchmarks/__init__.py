"""Times Foveal against its rivals: `python -m benchmarks --help`.

`__main__` lists the suites. Each gives the tables of `report`, which `records` stores and
`publishing` puts into the docs. `gpu` has suites of its own, and `export` makes the ONNX files.
`conformance` and `kernel_diff` are checks that time nothing.
"""
