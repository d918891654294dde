"""Holds what one run showed of its launches and their callers, as plain data that can cross processes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...model.source import Place


@dataclass(frozen=True)
class Tensor:
    """Describes a tensor without its values."""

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
    """Lists the lines at which a kernel loaded and stored one of its tensors."""

    loads: list[Place] = field(default_factory=list)
    stores: list[Place] = field(default_factory=list)


@dataclass
class Caller:
    """Describes a host function at the moment of a launch."""

    place: Place
    variables: dict[str, Any]  # numbers, tuples of them, and Tensors


@dataclass
class Call:
    """Describes one launch. Launches that look alike are kept once."""

    kernel: str
    functions: list[Place]  # the `def` of the kernel, then those of its helpers
    arguments: dict[str, Any]  # like a caller's variables
    constants: frozenset[str]
    callers: list[Caller]  # the innermost first
    traffic: dict[str, Traffic] = field(default_factory=dict)
    generated: bool = False  # by Inductor, so that no edit reaches it
    given_nan: bool = False  # a tensor that it loads holds one


@dataclass(frozen=True)
class Clue:
    """States a fact about an input that may bear on the error."""

    sentence: str
    loads: tuple[Place, ...]  # of that input
    weight: float  # as evidence against the first of them


@dataclass
class Observations:
    """Holds all that was observed in one run."""

    calls: list[Call] = field(default_factory=list)
    clues: list[Clue] = field(default_factory=list)  # the strongest first
    float_lines: list[Place] = field(default_factory=list)  # where kernels round
    texts: dict[str, str] = field(default_factory=dict)  # of the files that may be edited
