"""Executes PTX, thread by thread. A register is an array over the threads of a batch of programs."""

from . import instructions  # noqa: F401  (fills the table)
