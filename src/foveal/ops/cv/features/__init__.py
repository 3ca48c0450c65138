"""Corners, descriptors and tracking."""
