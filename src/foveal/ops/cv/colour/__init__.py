"""Colour conversion. Start with the operators in `conversion`.

`formats` says where samples lie in memory, and `models` has the arithmetic of gray, RGB and YUV.
"""
