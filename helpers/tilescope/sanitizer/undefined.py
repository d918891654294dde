"""Records the undefined behaviour of one launch, for the checks whose conclusions hold only without it."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..ir import Op
from ..machine.memory import View


@dataclass
class UndefinedBehaviour:
    """Says whether a launch's result is fixed by its source. No comment or waiver changes these facts."""

    possible: bool = False  # it did something whose outcome another schedule or stage need not share
    certain: bool = False  # and that is an error
    in_pipelining: bool = False  # its TTGIR breaks a dependence, so that all later stages depend on timing
    overruns: set[tuple[Op, View]] = field(default_factory=set)  # accesses that leave an allocation by a sound address
