"""Notices the script's own comparison with a reference, and finds who wrote each wrong element."""
