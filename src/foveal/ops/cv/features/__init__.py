"""Edges, corners, HOG descriptors and point tracking.

`corners` gives images of strengths, which `point_lists` turns into lists. `hog` gives descriptors
and scores for `hog_settings`, and `hog_search` turns scores into boxes.
"""
