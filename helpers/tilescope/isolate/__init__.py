"""Isolates a fault: sweeps over releases and options, and reduces a kernel."""
