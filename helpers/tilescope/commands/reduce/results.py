"""Holds and prints the results of `reduce`."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from pathlib import Path

from ...model.findings import Finding
from ...render.text import counted
from ...util.files import is_stream, shown


@dataclass
class Reduction:
    """Holds a reduced script, and how much smaller it became."""

    finding: Finding | None  # None for a comparison that fails without raising
    script: str = field(repr=False)
    statements: tuple[int, int]  # before and after
    characters: tuple[int, int]  # of the kernel and its helpers
    tried: int
    finished: bool  # False if time ran out first
    path: Path | None

    def _summary(self) -> str:
        assert self.finding is not None
        (before, after), (long, short) = self.statements, self.characters
        return (
            f"{self.finding.kind} persists in {counted(after, 'statement')}, down from {before} ({short:,} characters, "
            f"down from {long:,}), after {counted(self.tried, 'candidate')}."
            + ("" if self.finished else " The time ran out, so a smaller kernel may exist.")
        )

    def __repr__(self) -> str:
        if self.path is not None and is_stream(self.path):
            return self._summary()
        return self._summary() + (f"\nWritten to {shown(self.path)}" if self.path else f"\n\n{self.script}")

    def _repr_html_(self) -> str:
        from ...render.display import PRE, Html

        listing = f'<pre class="listing" style="{PRE}">{html.escape(self.script[:20000])}</pre>'
        saved = f" It is saved as {self.path.name}." if self.path and not is_stream(self.path) else ""
        return Html(f"<p>{html.escape(self._summary() + saved)}</p>{listing}", "")._repr_html_()


@dataclass(repr=False)
class ShapeReduction(Reduction):
    """Holds the reduction of a failing comparison. Its `statements` and `characters` are the whole script's."""

    sizes: dict[int, int]  # each that shrank, before and after
    wrong: tuple[int, int]  # elements, before and after
    elements: tuple[int, int]  # that are compared, before and after

    def _summary(self) -> str:
        tried, before = counted(self.tried, "candidate"), f"{self.wrong[0]:,} of {self.elements[0]:,}"
        if self.sizes:
            outcome = (
                f"The comparison still fails with smaller sizes ({changes(self.sizes)}), after {tried}. "
                f"Wrong elements: {self.wrong[1]:,} of {self.elements[1]:,}, from {before}."
            )
        elif self.tried or not self.finished:
            outcome = f"No size shrank, after {tried}. Wrong elements: {before}."
        else:
            outcome = f"The script's test code spells out no size that can shrink. Wrong elements: {before}."
        return (
            f"{outcome}{'' if self.finished else ' The search was cut short, so smaller sizes may exist.'}\n"
            "Only shapes are shrunk for a wrong answer: a kernel with statements removed would fail the comparison "
            "too, whatever the fault."
        )


@dataclass(repr=False)
class LaunchReduction(Reduction):
    """Holds the reduction of a saved launch, whose kernel stays as it is. `script` needs only torch and Triton."""

    programs: tuple[int, int]  # before and after
    size: tuple[int, int]  # of the file
    launch: Path | None

    def _summary(self) -> str:
        assert self.finding is not None
        return (
            f"{self.finding.kind} persists in {counted(self.programs[1], 'program')} of {self.programs[0]:,}, and in "
            f"{self.size[1]:,} bytes of {self.size[0]:,}, after {counted(self.tried, 'candidate')}."
            + ("" if self.finished else " The time ran out, so fewer programs may do.")
            + (
                f"\nThe launch is now {shown(self.launch)}. Its script needs only torch and Triton."
                if self.launch
                else ""
            )
        )


def changes(sizes: dict[int, int]) -> str:
    return ", ".join(f"{before} -> {after}" for before, after in sizes.items())
