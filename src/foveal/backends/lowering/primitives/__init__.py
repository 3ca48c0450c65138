"""The parts of sorts, suppressions and recurrences that every back end shares."""
