"""Finds the numbers in a script's test code that are sizes, and the smaller values that each may take."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection, Iterator, Mapping

from ...util.rewriting import Rewriter
from ..literals import SMALL, behind_others, folded, globals_read_by, is_kernel, name_of, number, test_code

_RANDOM = re.compile(r"rand|normal|uniform")
_ALIGNMENT = 16  # Triton compiles anew when an argument's divisibility by this changes


class Sizes:
    """Finds and changes the sizes of one script. `extents` are the dimensions and integers that its launches got."""

    def __init__(self, text: str, extents: Collection[int]) -> None:
        self._source = Rewriter(text)
        tree = self._source.tree
        nodes = list(test_code(tree, _is_wrapper, globals_read_by(filter(is_kernel, ast.walk(tree)))))
        numbers = [number(value, node, above) for node, above in nodes if (value := folded(node)) is not None]
        values = {n.value for n in numbers if n.value > 1 and (n.in_shape or n.value in extents)}
        self._places = [n for n in numbers if n.value in values and (n.value >= SMALL or n.in_shape or n.stands_alone)]
        self._all = {number.value for number in self._places}
        others: set[float] = {n.value for n in numbers if n.value not in self._all and n.value > 2}
        others |= {n.value for n, _ in nodes if isinstance(n, ast.Constant) and isinstance(n.value, float)}
        self.values = sorted(self._all - behind_others(others, self._all), reverse=True)

    def smaller(self, size: int, chosen: Mapping[int, int], blocks: Collection[int]) -> list[int]:
        """Lists a few smaller values, smallest first. Each keeps its remainder by the `blocks`, which may matter."""
        step = math.lcm(*(block for block in blocks if 1 < block < size and _is_power_of_two(block)))
        step = max(step, _ALIGNMENT if size > _ALIGNMENT else 2)
        current = chosen.get(size, size)
        if _is_power_of_two(size):
            same_class: Iterator[int] = (1 << n for n in range(step.bit_length() - 1, current.bit_length() - 1))
        else:
            steps = range(size % step, min(current, step << 12), step)
            same_class = (n for n in steps if n < _ALIGNMENT or not _is_power_of_two(n))  # padding stays padding
        multiples = [chosen.get(other, other) for other in self._all if other > size and other % size == 0]
        divisors = [chosen.get(other, other) for other in self._all if other < size and size % other == 0]
        spaced: list[int] = []
        for n in same_class:
            fits = n > 1 and not any(m % n for m in multiples) and not any(n % d for d in divisors)
            if fits and (not spaced or n >= 1.6 * spaced[-1]):
                spaced.append(n)
        return spaced

    def text(self, chosen: Mapping[int, int]) -> str:
        """Gives the script with the chosen sizes in it. Every line keeps its number."""
        source, changed = self._source, (number for number in self._places if number.value in chosen)
        return source.edited(source.replacing(number.node, str(chosen[number.value])) for number in changed)


def _is_power_of_two(n: int) -> bool:
    return n & (n - 1) == 0


def _is_wrapper(node: ast.AST) -> bool:
    """It launches a kernel on data that it is given, so its numbers are part of what is tested."""
    if not isinstance(node, ast.FunctionDef) or node.name.startswith("test") or not node.args.args:
        return False
    calls = [inner for inner in ast.walk(node) if isinstance(inner, ast.Call)]
    return any(isinstance(c.func, ast.Subscript) for c in calls) and not any(_RANDOM.search(name_of(c)) for c in calls)
