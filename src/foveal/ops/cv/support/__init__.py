"""The helpers that the families of vision operators share. It defines no operator.

Start with `pixels`, for the checks of images and the conversion of samples, and `borders`, for
stencils.
"""
