"""The work behind the commands that look into a model or a machine.

- `foveal bench`: `benchmark.py`, with `rivals.py` and `turns.py`.
- `foveal compare`: `comparison.py`, with `layers.py` and `differences.py`.
- `foveal explain`: `explanation.py`, rendered by `page/` and `perfetto.py`.
- `foveal doctor`: `checkup/`.

`listing.py` is for contributors: it shows the graph, the IR and the assembly as text.
"""
