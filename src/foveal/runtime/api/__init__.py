"""What users call: `Model`, `jit`, operators that run at once, and `tune`.

Start at `model.py`. `jit.py` is its counterpart for functions, and `direct.py` builds on that.
"""
