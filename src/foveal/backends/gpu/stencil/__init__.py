"""Chains of image stages on a GPU, in tiles of local memory."""
