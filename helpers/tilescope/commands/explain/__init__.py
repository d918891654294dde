"""Finds the line behind a wrong answer, by experiments against the script's own comparison."""
