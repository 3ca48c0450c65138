"""Loop transformations that templates share: fusing, peeling, unrolling and vectorising."""
