"""Runs Python that was written for CUDA with no GPU, and turns its kernel launches into `Launch` values."""
