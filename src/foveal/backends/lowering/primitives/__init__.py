"""The parts of the primitives' templates that every back end shares, one primitive to a file."""
