"""Artifacts in the disk cache: how they are keyed, written and restored."""
