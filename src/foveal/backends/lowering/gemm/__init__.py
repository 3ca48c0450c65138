"""Recognises sums of products, and restates them as tiled matrix products."""
