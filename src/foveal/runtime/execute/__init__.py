"""Finds the artifact for a call, and runs it."""
