"""The IR between the compiler's stages: before its first optimisation, and after each pass."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_HEADING = re.compile(r"^// -----// (.*) //----- //\n|^// -----// .*internal IR Dump.*\n", re.MULTILINE)


class _Reached(Exception):
    pass


def unoptimised(step: Callable[[Any], Any], module: Any) -> Any:
    """Runs the TTIR stage up to TritonCombineOps. What comes before only inlines and tidies."""
    try:
        passes = importlib.import_module("triton._C.libtriton").passes.ttir
    except (ImportError, AttributeError):  # before 3.0, passes are methods that cannot be replaced
        return step(module)

    def stop(manager: Any) -> None:
        try:
            manager.run(module, "make_ttir")
        except TypeError:
            manager.run(module)
        raise _Reached

    real, passes.add_combine = passes.add_combine, stop
    try:
        return step(module)
    except _Reached:
        return module
    finally:
        passes.add_combine = real


@contextlib.contextmanager
def dumped() -> Iterator[list[tuple[str, str]]]:
    """Fills the list with each pass that MLIR announces meanwhile, and the IR that the pass was given."""
    found: list[tuple[str, str]] = []
    log = os.dup(2)
    try:
        with Path("dumps").open("wb") as file:
            os.dup2(file.fileno(), 2)
            yield found
    finally:
        os.dup2(log, 2)
    _, *parts = _HEADING.split(Path("dumps").read_text(errors="replace"))
    for heading, text in zip(parts[::2], parts[1::2]):
        if named := re.match(r"IR Dump Before (\S+?):? ", heading or ""):
            last = [line.end() for line in re.finditer(r"^(#loc|\}).*\n", text, re.MULTILINE)]  # remarks may follow
            found.append((named[1].rpartition("::")[2], text[: max(last, default=0)]))
