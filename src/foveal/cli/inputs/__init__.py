"""A model's inputs, from images, NumPy's files or text, or made up. Start at `reading.py`."""
