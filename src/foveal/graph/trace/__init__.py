"""Builds graphs, from the layers of a model or from the Python of a function."""
