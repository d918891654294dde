"""Runs in a worker's process: isolates it, and then answers calls."""

from __future__ import annotations

import os
import pkgutil
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..util import isolation
from ..util.errors import TilescopeError
from ..util.files import SCRATCH
from ..util.process import lasting
from ..util.progress import relay

_parent: list[Connection] = []


def answer(value: Any) -> None:
    """Answers the call that is under way. A method needs this only if it cannot return."""
    _parent[0].send(value)


def main() -> None:
    descriptor, method, *shared = sys.argv[1:]
    folder, connection = Path(os.environ[SCRATCH]), Connection(int(descriptor))
    os.set_inheritable(connection.fileno(), False)
    _parent.append(connection)
    try:
        isolation.enter(method, folder, list(map(Path, shared)))  # before an import starts a thread
    except OSError as error:
        return answer(TilescopeError(f"cannot isolate a run of the script: {error}"))
    relay.set(folder / "progress")
    name, arguments = connection.recv()
    with lasting():
        kind = pkgutil.resolve_name(name)
    service = kind(*arguments)
    while True:
        try:
            name, arguments = connection.recv()
        except EOFError:
            return None
        try:
            answer(getattr(service, name)(*arguments))
        except TilescopeError as error:
            answer(error)
