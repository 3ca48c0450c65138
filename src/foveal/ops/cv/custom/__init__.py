"""Operators that are made from a user's function of samples. Start with `operators`.

`samples` has the objects that the function is called on, and `sample_functions` their arithmetic.
"""
