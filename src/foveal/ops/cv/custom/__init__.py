"""Operators that are made from a user's function of samples."""
