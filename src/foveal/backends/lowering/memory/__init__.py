"""The buffers and packed constants of a segment's kernels."""
