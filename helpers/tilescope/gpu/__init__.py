"""Launches any release's cubin on a GPU, and records and replays the results."""
