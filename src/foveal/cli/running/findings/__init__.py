"""What a model's outputs say: classes, objects, segments, or else just their values.

Start at `evidence.py`. Each kind of `Finding` recognises itself, and can be printed and drawn.
"""
