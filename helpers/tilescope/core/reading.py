"""Reads a user's script the way Python does, and refuses at once what Python would."""

from __future__ import annotations

import ast
import tokenize
import warnings
from pathlib import Path

from .errors import TilescopeError
from .files import shown


def read_script(path: Path) -> str:
    """Its text, with the byte-order mark, the declared encoding and the line endings dealt with."""
    try:
        if path.suffix == ".ipynb":
            raise TilescopeError(f"{shown(path)} is a notebook; in its cells, use `with tilescope.checking():`")
        with tokenize.open(path) as file:
            text = file.read()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except OSError as error:
        raise TilescopeError(f"cannot read {shown(path)}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        if getattr(error, "text", None) is None:
            raise TilescopeError(
                f"{shown(path)} is not Python source in UTF-8 or a declared encoding: {error}"
            ) from None
        raise TilescopeError(f"{shown(path)}:{error.lineno}: syntax error: {error.msg}") from None  # type: ignore[union-attr]
    return text
