"""int-overflow: addresses that wrapped in this run, and with `--large` those that would in a larger one."""
