"""Holds the checks, in one file or folder for each kind of finding. No check imports another."""
