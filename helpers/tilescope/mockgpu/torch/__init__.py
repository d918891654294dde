"""Keeps `cuda` tensors in host memory, and makes torch's ops on them behave as on a GPU."""
