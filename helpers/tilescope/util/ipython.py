"""Finds the IPython shell that we run in, if any, without importing IPython."""

from __future__ import annotations

import sys
from typing import Any


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython.core.getipython" in sys.modules else None


def in_notebook() -> bool:
    return hasattr(_shell(), "kernel")


def is_interactive() -> bool:
    """Whether a person ran the current cell. A front end that executes a whole notebook takes no input."""
    return in_notebook() and bool(_shell().get_parent().get("content", {}).get("allow_stdin"))


def cell_name(file: str) -> str | None:
    """`In[2]`, if that is the cell which Python knows as `file`."""
    naming = getattr(getattr(_shell(), "compile", None), "format_code_name", None)
    label = naming and naming(file)
    return str(label[1]) if label else None


def show(value: object) -> None:
    if in_notebook():
        from IPython.display import display

        display(value)
    else:
        print(value)
