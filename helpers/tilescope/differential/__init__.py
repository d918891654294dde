"""Compares two forms of one kernel, such as its source and its PTX, or two autotune configs."""
