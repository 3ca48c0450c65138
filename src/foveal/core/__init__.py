"""Element types, quantization, errors and limits, and the plumbing that every layer shares."""
