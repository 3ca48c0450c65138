"""Builds graphs, from the layers of a model or from the Python of a function.

For models, start at `region.py`, which traces the layers of a `Network` (`network.py`) until it
ends or meets a graph break (`decisions.py`). `loops.py` makes one node of a loop, and
`sequences.py` has lists of tensors.

For functions, start at `traced.py`, the array-like tensors that record what is done to them.
`aliasing.py` gives those NumPy's views, and `deferred.py` has the results that the host finishes.
"""
