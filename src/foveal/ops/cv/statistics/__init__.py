"""Reductions of whole images."""
