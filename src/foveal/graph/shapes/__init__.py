"""Sizes that a graph computes, from its shapes or from its data.

`arithmetic.py` keeps a model's arithmetic on shapes symbolic. `sentinels.py` deals with counts that
come from data, and so may be zero.
"""
