"""Finds addresses that wrapped in this run, and with `--large` those that would wrap in a larger one."""
