"""Finds secrets, and keeps them out of a folder that is meant to be passed on."""

from .masking import HIDDEN, Secrets
from .scanning import LARGEST_FILE, has_secret_name, in_file

__all__ = ["HIDDEN", "LARGEST_FILE", "Secrets", "has_secret_name", "in_file"]
