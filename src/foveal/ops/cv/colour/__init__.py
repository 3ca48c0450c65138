"""Conversions between colour formats and models."""
