"""Rewrites of expressions that change no bit of any result."""
