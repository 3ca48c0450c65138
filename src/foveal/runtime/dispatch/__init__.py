"""Finds the program for a call: in memory, in the disk cache, or else by tracing.

`dispatcher.py` does that for one graph, and `host_program.py` for a model that graph breaks cut
into several. The compiler is imported only on a miss, so that a warm start goes without it.
"""
