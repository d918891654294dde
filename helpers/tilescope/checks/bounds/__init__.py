"""Finds accesses outside a tensor, a tile or the lifetime of their memory."""
