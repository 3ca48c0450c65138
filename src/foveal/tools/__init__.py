"""What looks into a model or a machine: the work behind bench, compare, doctor and explain."""
