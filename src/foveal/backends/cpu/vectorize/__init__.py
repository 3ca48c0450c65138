"""Turns the innermost axes of a template's writes into vector loops.

Start at `vector_loops`. `widths` chooses their lanes, and `vector_body` emits each one's body.
"""
