"""Data, errors, files and progress: what every other layer stands on. It renders nothing."""
