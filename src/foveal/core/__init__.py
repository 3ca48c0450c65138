"""Element types, quantization and errors: the vocabulary of every other layer."""
