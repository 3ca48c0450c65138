"""Makes the docs' figures from the records in `benchmarks/results`.

Start at `pages`, which writes the files. `groups` says which cases each summary row stands for, and
`chart` draws the headline ones.
"""
