"""The vision operators, a package or file per family. Images are height x width [x channels].

Start with `support`, on which every family is built, and then `filters/blurs.py`. Only `features`
uses other families. Beside an operator lies the NumPy code that makes its tables or finishes its
results on the host.

Each definition is traced with a `Dim` for every height, width and `Extent`, so that its kernels
serve every size (`graph/definition/polymorphism.py`). It may compare those to check its arguments.
If it branches on one, or takes its `int`, other sizes need kernels of their own.
"""
