"""Holds the analyses that watch one execution: shadow memory, race detection and the examples for findings."""
