"""Keeps results on disk, under a cap. What has gone unused for longest is removed first."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

from .errors import TilescopeError
from .files import cache_dir, digest, shown, write_atomically

_CAP, _MEGABYTES = "TILESCOPE_CACHE_MEGABYTES", 2048  # for each section
_STAMP, _INTERVAL = ".pruned", 600  # seconds, after which the next write looks at the section's size
_written: dict[Path, int] = {}  # bytes, by this process since it last looked


def cache_load(section: str, key: str) -> Any:
    """The value stored under `key`, or None if there is none or its file is damaged."""
    try:
        checksum, _, body = (path := cache_dir() / section / key).read_bytes().partition(b"\n")
        with contextlib.suppress(OSError):  # the cache may be somebody else's
            os.utime(path)
        return json.loads(body) if checksum.decode() == digest(body) else None
    except (OSError, ValueError):
        return None


def cache_store(section: str, key: str, value: Any) -> None:
    """A cache that cannot be written costs time, not the run."""
    body, folder, cap = json.dumps(value).encode(), cache_dir() / section, _cap()
    try:
        write_atomically(folder / key, digest(body).encode() + b"\n" + body)
    except TilescopeError:
        return _say_unwritable(cache_dir())
    _written[folder] = _written.get(folder, 0) + len(body)
    with contextlib.suppress(OSError):  # another process is pruning it too
        stamp = folder / _STAMP
        if _written[folder] > cap / 10 or not stamp.exists() or time.time() - stamp.stat().st_mtime > _INTERVAL:
            _written[folder] = 0
            stamp.touch()
            _prune(folder, 0.9 * cap)
    return None


def _cap() -> float:
    try:
        megabytes = float(os.environ.get(_CAP) or _MEGABYTES)
    except ValueError:
        megabytes = math.nan
    if not megabytes > 0:
        raise TilescopeError(f"{_CAP} must be a positive number, and not {os.environ[_CAP]!r}")
    return megabytes * 2**20


def _prune(folder: Path, most: float) -> None:
    files = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.is_file() and entry.name != _STAMP]
    total = sum(known.st_size for known, _ in files)
    for known, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
        if total <= most:
            break
        os.unlink(path)
        total -= known.st_size


@functools.cache
def _say_unwritable(folder: Path) -> None:
    print(f"tilescope: cannot write to {shown(folder)}, so nothing is cached. Set TILESCOPE_CACHE.", file=sys.stderr)
