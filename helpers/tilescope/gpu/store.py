"""Reads and writes a recording: a NumPy .npz of plain arrays, one of which holds a JSON header."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..util.errors import TilescopeError
from ..util.files import shown, write_atomically

FORMAT = 1
REFRESH = "Refresh it with `tilescope record` on a machine with an NVIDIA GPU"
_REQUIRED = ("format", "gpu", "date", "kernel_hash")


def save(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()
    text = json.dumps({"format": FORMAT, **header}, indent=1)
    np.savez_compressed(buffer, header=np.frombuffer(text.encode(), np.uint8), **arrays)
    write_atomically(path, buffer.getvalue())


def load(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        if header["format"] > FORMAT:
            raise TilescopeError(f"{shown(path)} has format {header['format']}, which needs a newer tilescope")
        for field in _REQUIRED:
            header[field]
    except (OSError, ValueError, KeyError, TypeError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error):
        raise TilescopeError(f"the recording {shown(path)} is damaged. Restore it from git, or: {REFRESH}") from None
    return header, arrays
