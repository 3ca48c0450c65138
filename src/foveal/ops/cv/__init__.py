"""The vision operators, a file per family. Images are height x width, or that by channels.

Each definition is traced with a `Dim` for every height, width and `Extent`, so that its kernels
serve every size (`graph/definition/polymorphism.py`). It may compare those to check its arguments.
If it branches on one, or takes its `int`, other sizes need kernels of their own.
"""
