"""Defines an edit: one change of a test's input, as changes to its text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ...util.rewriting import Change, Wrap

Changes = tuple[Change | Wrap, ...]


@dataclass(frozen=True)
class Edit:
    """Changes one thing about the input, and says under which conditions a failure then counts."""

    trigger: str
    knob: str  # what it changes. Once an edit of a knob has failed, the others are not tried
    words: str
    changes: Changes
    rank: float = 0.0  # lower ones are tried first
    needs_reference: bool = False  # only a reference can say whether the input is valid
    moves_reference: bool | None = None  # it counts only if the reference's result changes, or only if that stays
    control: Changes = ()  # the same mechanism with nothing changed, which must pass
    alternatives: tuple[Changes, ...] = ()  # other readings of the same input, none of which may pass
    leaves_domain: bool = False  # a NaN may be the right answer to it, as to the logarithm of a negative number
    extreme: bool = False  # its rounding errors can be judged only where the reference's conditioning is known
    new_line: int = 0  # where it inserts a line, if it does
    number: tuple[int, int] | None = None  # a size, and its new value
    with_number: Callable[[int], Edit] | None = field(default=None, compare=False, repr=False)


Variation = tuple[Edit, ...]


def in_words(variation: Variation) -> str:
    return "; ".join(edit.words for edit in variation)


def compatible(variation: Variation) -> bool:
    """Whether the edits can be made together: no two turn one knob, or replace the same text."""
    spans = [
        (c.start, c.stop) for edit in variation for c in edit.changes if isinstance(c, Change) and c.stop > c.start
    ]
    return len({edit.knob for edit in variation}) == len(variation) and len(set(spans)) == len(spans)
