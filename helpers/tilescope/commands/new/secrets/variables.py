"""Tells which environment variables are known to be harmless. The value of any other is secret."""

from __future__ import annotations

import os
import re

from . import naming

_HARMLESS_NAME = re.compile(
    r"(\w*_|MAN|INFO|C|CLASS)?PATH|HOME|(OLD)?PWD|SHELL|USER|LOGNAME|HOSTNAME|LANG(UAGE)?|(COLOR)?TERM|TZ|DISPLAY|"
    r"EDITOR|(GIT_)?PAGER|TMPDIR|VIRTUAL_ENV|MPLBACKEND|CC|CXX|(C|CXX|CPP|LD)FLAGS|PYTHON[A-Z]+|"
    r"(LC|XDG|CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|HIP|ROCM|OMP|MKL|KMP|NUMBA|MLIR|LLVM|TRITON|TORCH|TORCHDYNAMO|"
    r"TORCHINDUCTOR|PYTORCH|CONDA|PYTEST|TILESCOPE)_\w+"
)
_NUMBERS = re.compile(r"[-+]?\d{1,9}(?:[.,x]\d{1,9})*(?:e[-+]?\d+)?")
_SHORTEST = 6


def is_harmless(name: str, value: str) -> bool:
    """Whether the variable is a well-known one, or its value is too short to be secret, a number, or paths."""
    if naming.secret_parts(name, value):
        return False
    is_ordinary = len(value) < _SHORTEST or _NUMBERS.fullmatch(value) or naming.is_setting(value)
    return bool(is_ordinary or _HARMLESS_NAME.fullmatch(name) or all(map(os.path.exists, value.split(os.pathsep))))
