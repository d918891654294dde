"""Parses PTX, whole kernels and inline assembly alike."""
