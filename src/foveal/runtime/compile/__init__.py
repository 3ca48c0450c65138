"""From a traced graph to an artifact.

Start at `program.py`, which optimises a graph, has `placement.py` give its nodes to back ends, and
compiles the segments. `partitions.py` cuts a model into such graphs at its graph breaks.
"""
