"""Runs CUDA-minded Python with no GPU, and turns its kernel launches into Launch values."""
