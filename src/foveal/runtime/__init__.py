"""Models and jitted functions: from a call to its compiled program, and from that to results.

Imports run downwards through this list:

- `api`: `Model`, `jit`, direct calls of operators and `tune`. Start at `api/model.py`.
- `capture`: records the graph of a jitted function.
- `dispatch`: finds the program for a call, and starts a trace if there is none.
- `guards`: checks that the Python state which a function read is unchanged.
- `compile`: optimises a traced graph, places it on back ends and compiles it to an artifact.
- `persist`: artifacts in the disk cache.
- `reports`: what `explain` and `profile` return.
- `execute`: artifacts, and the executor that runs one.
- `options`, `saved_programs`: what the user can set.
"""
