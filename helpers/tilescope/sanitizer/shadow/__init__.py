"""Tracks unwritten and poisoned values through memory and through a kernel."""
