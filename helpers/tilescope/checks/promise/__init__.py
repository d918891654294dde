"""Finds kernels that break a rule which the compiler or the hardware relies on."""
