"""The cache on disk, which saves a later process from compiling. No file in it is ever needed.

`entries` stores bytes by key, and is the place to start. `trees` stores JSON and arrays on top of
it, `keys` makes the keys, and `folder` finds the folder and bounds its size.
"""
