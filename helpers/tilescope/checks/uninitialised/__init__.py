"""Follows bytes that nobody wrote through kernels and torch ops."""
