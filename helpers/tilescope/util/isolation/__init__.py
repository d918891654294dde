"""Has the operating system keep a process from changing the user's files, and from reaching the network.

This guards against what an honest script does when it is run again. It is no defence against a hostile one.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import TilescopeError
from ..files import temporary_folder
from ..process import python_running
from .landlock import Landlock
from .overlay import Overlay

SETTING = "TILESCOPE_ISOLATION"
OFF = "off"
_METHODS: dict[str, type[Overlay | Landlock]] = {"overlay": Overlay, "landlock": Landlock}
_ALLOW = f"pass --no-isolation, or set {SETTING}={OFF}"

current: Overlay | Landlock | None = None  # what holds this process


def method() -> str:
    """The best method that works on this system, or the one that the user has chosen."""
    chosen = os.environ.get(SETTING) or None
    if chosen == OFF:
        return OFF
    if chosen not in (None, *_METHODS):
        raise TilescopeError(f"{SETTING} is {', '.join(_METHODS)} or {OFF}, and not {chosen!r}")
    obstacles = []
    for name in [chosen] if chosen else _METHODS:
        if (obstacle := _obstacle(name)) is None:
            return name
        obstacles.append(f"{name}: {obstacle}")
    raise TilescopeError(
        f"this command runs the script many times, and this system cannot isolate those runs ({'; '.join(obstacles)}). "
        f"Nothing was run. If every run may change your files and use the network, {_ALLOW}"
    )


def enter(name: str, folder: Path, shared: Sequence[Path] = ()) -> None:
    """Isolates this process for good. It must not have started a thread. Only `folder` and `shared` really change."""
    global current
    if name != OFF:
        (own := folder.resolve() / "isolation").mkdir()
        current = _METHODS[name](own, [path.resolve() for path in (*shared, folder)])
        os.environ[SETTING] = OFF  # its children are isolated already


def reset() -> None:
    """Shows this process the files as they really are, so that one run leaves nothing for the next."""
    if current is not None:
        current.reset()


def hint() -> str:
    """Words to follow the reason why a run stopped, where isolation may be the cause."""
    return "" if current is None else f". This run was isolated: {current.refusal}. To lift that, {_ALLOW}"


@functools.cache
def _obstacle(name: str) -> str | None:
    """Tries a method in a process of its own, since one that fails halfway cannot be undone."""
    with temporary_folder() as folder:
        trial = subprocess.run([*python_running(__name__), name, folder], capture_output=True, text=True)
    return (trial.stderr.strip().rpartition("\n")[2] or "it failed") if trial.returncode else None


def main() -> None:
    """The trial of `_obstacle`."""
    try:
        enter(sys.argv[1], Path(sys.argv[2]))
    except OSError as error:
        sys.exit(error.strerror)
