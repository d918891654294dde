"""Which launches are compared with their source, and which of their programs."""

from __future__ import annotations

import math
from collections.abc import Hashable

from ...analysis.context import Context
from ...machine.tiles.plan import plan

_RUN = 3  # neighbouring programs, at each of three places in the grid
_WHOLE_UP_TO = 1 << 15  # lanes in all programs' largest tiles; so few cost no more than a sample


def kind_of_launch(context: Context) -> Hashable:
    """Launches are alike if their whole numbers have the same signs, order and alignment: those steer the loops."""
    numbers = [value for _, value in context.compiled.description.runtime_args if isinstance(value, int)]
    order = sorted({0, *numbers})
    traits = tuple((order.index(number) - order.index(0), number % 16 == 0) for number in numbers)
    return context.compiled.stages["ttgir"], traits


def programs(context: Context) -> list[range]:
    """The grid's ends, where masks are partial, and its middle. Programs that wait for each other must all run."""
    count, steps = math.prod(context.launch.grid), plan(context.module)
    small = count <= 3 * _RUN or count * steps.largest_tile <= _WHOLE_UP_TO
    if small or steps.polling or context.settings.compiler == "all":
        return [range(count)]
    return [range(start, start + _RUN) for start in (0, (count - _RUN) // 2, count - _RUN)]
