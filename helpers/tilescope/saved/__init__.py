"""A launch as a file: what it holds, and how it is written and read."""
