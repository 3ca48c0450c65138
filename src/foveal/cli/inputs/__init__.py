"""What the command reads beside a model: its inputs, labels and metadata.

Start at `reading.py`, which makes inputs from images, NumPy files or text.
"""
