"""Extends the mock GPU to the processes that a script starts."""
