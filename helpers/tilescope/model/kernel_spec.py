"""Holds a kernel as data, from which any Triton release can rebuild it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

Json = Any


@dataclass
class Sources:
    """Maps the made-up file name of each function to its real file, and to the line of its `def` there."""

    files: dict[str, tuple[str, int]] = field(default_factory=dict)

    def locate(self, file: str, line: int) -> tuple[str, int] | None:
        """Gives the user's file and line for a location in the IR, or None if that lies in Triton's own library."""
        if file not in self.files:
            return None
        path, start = self.files[file]
        return path, start + line - 1


@dataclass
class KernelSpec:
    """Describes a kernel as one launch specialises it.

    GPU recordings are looked up by a hash of `functions`, `params` and `options`, so their JSON keys must not change.
    """

    functions: list[Json]  # the kernel comes first
    params: dict[str, Json]
    options: dict[str, Json]
    sources: Sources
    runtime_args: list[tuple[str, Any]]  # what is left to pass at launch, in order
    spans: dict[str, int]  # bytes behind each pointer that Triton may specialise on that; AMD's back end does

    @property
    def is_gluon(self) -> bool:
        """Says whether the kernel is written in TTGIR's terms, and so has no TTIR."""
        kernel = self.functions[0]
        return bool(kernel["kind"] == "GluonJITFunction" or kernel.get("starts_at") == "ttgir")
