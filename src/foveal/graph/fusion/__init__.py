"""Gathers nodes into groups, and composes the stages of each into a body.

Start at `partition.py`, which decides the groups; `images.py` and `chains.py` do so for image
operators, and `attention.py` finds attention layers. `compositions.py` describes each group by a
key, and `bodies.py` builds one body for each key, with placeholders for weights (`weights.py`). A
back end is handed the resulting `Group` (`group.py`).
"""
