"""Runs in a process of its own, with the chosen Triton release first on its path. Imports no other part of ours."""
