"""Writes and opens the file of a saved launch. It is a safetensors file of bytes, whose last entry is its checksum.

It imports neither torch nor NumPy, so that a damaged file is refused at once.
"""

from __future__ import annotations

import hashlib
import json
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..util.errors import TilescopeError
from ..util.files import create_atomically, shown

FORMAT, SUFFIX = 1, ".launch"
_OPENING = b'{"__metadata__": {"tilescope_launch": '
_CHECKSUM, _PIECE = 32, 1 << 24

Entry = tuple[int, Callable[[], Any]]  # a size in bytes, and what gives those bytes


def is_saved_launch(path: Path) -> bool:
    """Whether a file is one, or was meant to be."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return path.suffix == SUFFIX or file.read(8 + len(_OPENING))[8:] == _OPENING


def write(path: Path, facts: dict[str, Any], entries: Mapping[str, Entry]) -> None:
    """Streams the entries out, since the library's own writer needs them all in memory, and a file with a name."""
    header: dict[str, Any] = {"__metadata__": {"tilescope_launch": str(FORMAT), "facts": json.dumps(facts)}}
    offset = 0
    for name, size in [*((name, size) for name, (size, _) in entries.items()), ("checksum", _CHECKSUM)]:
        header[name] = {"dtype": "U8", "shape": [size], "data_offsets": [offset, offset := offset + size]}
    text = json.dumps(header).encode()

    def pieces() -> Iterator[Any]:
        checksum = hashlib.sha256()
        for make in (lambda: struct.pack("<Q", len(text)) + text, *(make for _, make in entries.values())):
            checksum.update(piece := make())
            yield piece
        yield checksum.digest()

    create_atomically(path, pieces())


def facts_of(path: Path, verify: bool = True) -> dict[str, Any]:
    """Gives all but the tensors. With `verify`, it reads the whole file to see that it is as it was written."""
    try:
        with path.open("rb") as file:
            size, (length,) = path.stat().st_size, struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(min(length, size)))
            version = int(header["__metadata__"]["tilescope_launch"])
            if version > FORMAT:
                raise TilescopeError(
                    f"{shown(path)} is a saved launch of format {version}, which needs a newer tilescope"
                )
            if size < (whole := 8 + length + header["checksum"]["data_offsets"][1]):
                raise TilescopeError(f"{shown(path)} is cut off: it has {size:,} of its {whole:,} bytes")
            file.seek(0)
            checksum = hashlib.sha256()
            for start in range(0, size - _CHECKSUM if verify else 0, _PIECE):
                checksum.update(file.read(min(_PIECE, size - _CHECKSUM - start)))
            if verify and file.read() != checksum.digest():
                raise TilescopeError(f"{shown(path)} is damaged: its contents do not match their checksum")
            return {**json.loads(header["__metadata__"]["facts"]), "checksum": checksum.hexdigest()}
    except OSError as error:
        raise TilescopeError(f"cannot read {shown(path)}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, struct.error):
        raise TilescopeError(f"{shown(path)} is damaged or cut off, or is no saved launch") from None
