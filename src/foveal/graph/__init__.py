"""Graphs of operators: building them, simplifying them, and grouping their nodes into kernels.

Start at `graph.py`, which has `Value`, `Node` and `Graph`. A node's stages come from `definition/`,
and `build.py` adds nodes. `trace/` makes a graph of a model or a function, with `shapes/` for the
sizes that it computes. `passes/` then rewrites the graph, `fusion/` groups its nodes for the back
ends, and `memory.py` places their results. `fingerprint.py` keys a graph for the cache, and
`index_checks.py` adds the checks of its indices.
"""
