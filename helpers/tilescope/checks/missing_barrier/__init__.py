"""Finds two threads that touch one address, one of them writing, with no barrier between."""
