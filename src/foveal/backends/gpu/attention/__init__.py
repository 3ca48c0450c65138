"""The attention template: an online softmax over blocks of keys, as in FlashAttention.

`template.py` has the kernel's loop, and `products.py` the two products within it, by multiply-adds
or by a matrix instruction. `tilings.py` ranks the sizes of blocks. Where queries are too few to
fill the device, `splits.py` shares their keys out between work-groups.
"""
