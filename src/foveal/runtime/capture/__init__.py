"""Captures the graph of a jitted function, and keeps its programs by signature."""
