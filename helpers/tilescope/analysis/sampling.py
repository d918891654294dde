"""Which launches are followed through the compiler's stages, and which of their programs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from ..machine.tiles.plan import Plan
from ..toolchain.compiler import Compiled

_RUN = 3  # neighbouring programs, at each of three places in the grid
_WHOLE_UP_TO = 1 << 15  # lanes in all programs' largest tiles; so few cost no more than a sample
_WHOLE_PROGRAMS = 64
_LARGE_TILE = 1 << 12  # from here on, one program at each place


@dataclass
class Followed:
    """What has been done already for each kind of launch."""

    depths: dict[Hashable, dict[str, Any]] = field(default_factory=dict)  # how far through the stages it was compared
    trips: dict[Hashable, set[tuple[int, int]]] = field(default_factory=dict)  # its pipelined loops, and their lengths


def kind_of_launch(compiled: Compiled) -> Hashable:
    """Launches are alike if their whole numbers have the same signs, order and alignment: those steer the loops."""
    numbers = [value for _, value in compiled.description.runtime_args if isinstance(value, int)]
    order = sorted({0, *numbers})
    traits = tuple((order.index(number) - order.index(0), number % 16 == 0) for number in numbers)
    return compiled.stages["ttgir"], traits


def sample(count: int, steps: Plan) -> list[range]:
    """The grid's ends, where masks are partial, and its middle. Those that poll may need all before them."""
    run = _RUN if steps.largest_tile < _LARGE_TILE else 1
    small = count <= 3 * run or (count <= _WHOLE_PROGRAMS and count * steps.largest_tile <= _WHOLE_UP_TO)
    if small or steps.polling:
        return [range(count if small else min(count, 3 * _RUN))]
    return [range(start, start + run) for start in (0, (count - run) // 2, count - run)]
