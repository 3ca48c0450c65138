"""Streams of changing shapes, each as a whole process."""
