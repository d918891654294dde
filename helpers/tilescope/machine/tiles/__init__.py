"""Executes TTIR and TTGIR, a batch of programs at a time."""

from . import ops  # noqa: F401  (fills the table)
