"""Gathers nodes into groups, and composes the stages of each into a body."""
