"""What each operator means, as a function of indices. Operators know nothing of targets."""
