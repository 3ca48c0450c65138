"""Artifacts, and the running of them. Nothing here imports the compiler.

Start at `artifact.py`: an `Artifact` serves many shapes, and gives an `Executor` for each.
"""
