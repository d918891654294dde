"""Holds what every other layer stands on: files, processes, progress, errors, numerics and source editing."""
