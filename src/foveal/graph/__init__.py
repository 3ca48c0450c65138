"""Graphs of operators: building them, simplifying them, and grouping their nodes into kernels."""
