"""The operators of neural networks, a file per family. Images are NHWC.

Start with `activation` or `matrix`. Some files hold no family: `products` is the sum of products
behind convolutions and matrix products, `windows` and `coordinates` are the geometry of pools and
resizes, and `type_rules` and `index_ranges` are tables that the graph reads.
"""
