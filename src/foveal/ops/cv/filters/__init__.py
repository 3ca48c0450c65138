"""Operators that read a window around each pixel."""
