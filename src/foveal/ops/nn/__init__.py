"""The operators of neural networks, a file per family. Images are NHWC."""
