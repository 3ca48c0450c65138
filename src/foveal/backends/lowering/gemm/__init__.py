"""GEMM: recognising sums of products, and restating them as tiled matrix products.

Start at `contraction`. `products` has the exact rewrites of integer sums, and `winograd` the
transforms for 3x3 convolutions. `storage` packs weights that stay narrow, and `block_scaled`
multiplies those by quantized activations.
"""
