"""Rewrites of expressions that change no bit of any result, one to a file."""
