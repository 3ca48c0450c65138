"""How `run` and `demo` get from files to results.

Start at `session.py`, which runs one sample. `few.py` reports on a sample in full, and `many.py`
gives a line to each of the files that `jobs.py` lists, here or on a cluster (`cluster.py`).
"""
