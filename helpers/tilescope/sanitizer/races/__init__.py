"""Finds accesses to one address that nothing orders, between programs and between threads."""
