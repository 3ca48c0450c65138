"""Turns the innermost loops of a template into vector loops."""
