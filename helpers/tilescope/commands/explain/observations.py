"""What one run of the script showed of its launches and their callers. Plain data, which crosses processes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...model.source import Place


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    contiguous: bool
    address: int

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_narrow(self) -> bool:
        return self.is_float and self.dtype not in ("float32", "float64")


@dataclass
class Traffic:
    """What a kernel did with one of its tensors."""

    loads: list[Place] = field(default_factory=list)
    stores: list[Place] = field(default_factory=list)


@dataclass
class Caller:
    """A function of the host's, at the moment of a launch."""

    place: Place
    variables: dict[str, Any]  # numbers, tuples of them, and Tensors


@dataclass
class Call:
    """One launch. Launches that look alike are kept once."""

    kernel: str
    functions: list[Place]  # the `def` of the kernel, then those of its helpers
    arguments: dict[str, Any]  # like a caller's variables
    constants: frozenset[str]
    callers: list[Caller]  # the innermost first
    traffic: dict[str, Traffic] = field(default_factory=dict)


@dataclass(frozen=True)
class Unread:
    """An input that its kernels read only in part, over the whole run."""

    name: str
    share: float  # that was read
    loads: tuple[Place, ...]


@dataclass
class Observations:
    calls: list[Call] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    float_lines: list[Place] = field(default_factory=list)  # where kernels round
    texts: dict[str, str] = field(default_factory=dict)  # of the files that may be edited
