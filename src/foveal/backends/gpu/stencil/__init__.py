"""The stencil template for a GPU, which computes a pipeline of image stages in tiles.

Start at `template.py`. `tile_shapes.py` lists the tilings to try, `halos.py` finds how much of each
local stage a tile needs, and `interior.py` simplifies the fast path away from the image's edges.
"""
