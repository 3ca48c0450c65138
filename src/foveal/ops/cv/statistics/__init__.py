"""Reductions of whole images: `histograms`, and in `moments` the sums and extremes."""
