"""Holds one file or folder for each command. A folder's `cli.py` has its flags."""
