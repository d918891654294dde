"""Compiles a launch with any Triton release, for a named architecture, with no GPU."""
