"""Sizes that a graph computes, from its shapes or from its data."""
