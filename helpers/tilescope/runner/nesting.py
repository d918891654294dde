"""Keeps a run of a script from starting another, as a notebook would that asks to have itself explained."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..util.errors import TilescopeError
from ..util.files import shown

INSIDE = "TILESCOPE_INSIDE_A_RUN"  # set while a script runs, so that its children know too
_NOTEBOOKS = "TILESCOPE_NOTEBOOKS"  # those that are being executed, by this process and its ancestors


class NestedRun(TilescopeError):
    """A script that tilescope is running has asked tilescope to run a script."""


def refuse_inside_a_run() -> None:
    if os.environ.get(INSIDE):
        raise NestedRun("tilescope is running this script, and one run cannot start another")


def executing(notebook: Path) -> dict[str, str]:
    """The environment for a process that executes a notebook. Its cells may run scripts, but not execute it again."""
    refuse_inside_a_run()
    under_way = json.loads(os.environ.get(_NOTEBOOKS, "[]"))
    if str(notebook.resolve()) in under_way:
        raise NestedRun(f"{shown(notebook)} is being executed, and cannot execute itself")
    return {_NOTEBOOKS: json.dumps([*under_way, str(notebook.resolve())])}
