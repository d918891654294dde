"""Runs a script once or many times: in this process, or in isolated workers."""
