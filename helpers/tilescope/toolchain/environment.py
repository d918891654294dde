"""Which environment variables reach the compiler.

Each release reads new ones, and its own list of those that invalidate its cache leaves out many. So every variable of
Triton's families counts, unless it is known to change nothing that we read, or to corrupt it.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Callable, Iterator

_FAMILIES = re.compile(
    r"(TRITON|AMDGCN|PTXAS|NVPTX|LLVM|MLIR)_.*|(DIS|EN)ABLE_(MMA|LLVM|PTXAS|FAST|TMA).*|USE_\w+_LOC|ALLOW_LHS_TMEM.*"
)
_WITHHELD = re.compile(r".*(INTERPRET|DUMP|CACHE|REDIS|AUTOTUNING|OVERRIDE|LINE_INFO|EXTRACT_DI).*|.*_LOC|TRITON_HOME")
_SHOWN = re.compile(r".*(LINE_INFO|EXTRACT_DI.*|OVERRIDE_ARCH)")
_ours = contextvars.ContextVar[dict[str, str]]("knobs")


def knobs() -> dict[str, str]:
    """Those that may change what the compiler emits. They travel with each request, and are part of its cache key."""
    return {name: os.environ[name] for name in _tritons() if not _WITHHELD.fullmatch(name)} | _ours.get({})


def for_show() -> dict[str, str]:
    """Those that would corrupt a check, but belong to the code that a script asks to see."""
    return {name: os.environ[name] for name in _tritons() if _SHOWN.fullmatch(name)}


@contextlib.contextmanager
def setting(**values: str) -> Iterator[None]:
    """Knobs for our own compiles within the block. The script's environment and its other threads see nothing."""
    token = _ours.set(values)
    try:
        yield
    finally:
        _ours.reset(token)


def inherited() -> dict[str, str]:
    """What a compiler process starts with. It outlives any one request, so it must hold no knob."""
    tritons = _tritons()
    return {name: value for name, value in os.environ.items() if name not in tritons}


def _tritons() -> set[str]:
    return _among(tuple(getattr(os.environ, "_data", os.environ)))  # decoding all names would slow every launch


@functools.lru_cache(maxsize=8)
def _among(names: tuple[bytes | str, ...]) -> set[str]:
    named = _invalidating()()
    return {name for name in map(os.fsdecode, names) if name in named or _FAMILIES.fullmatch(name)}


@functools.cache
def _invalidating() -> Callable[[], dict[str, str]]:
    from triton._C import libtriton

    return getattr(libtriton, "get_cache_invalidating_env_vars", dict)  # Triton 2 has none
