"""Finds a reduction's result that is lined up with the wrong axis."""
