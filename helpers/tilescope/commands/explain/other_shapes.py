"""Makes versions of the script with other shapes, on which an edit that passes is tried again."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ...runner.subject import Script
from ...util.rewriting import Rewriter, find_all
from ..literals import is_kernel, name_of
from ..reduce.sizes import Sizes
from .constants import SHAPES
from .observations import Call, Tensor

_DRAWS = re.compile(r"rand(n|int)?")


@dataclass(frozen=True)
class Shape:
    """Holds the script with one size changed."""

    words: str  # completes "with ..., it fails"
    texts: dict[str, str]  # of the files that are edited
    arguments: tuple[str, ...]
    node: str | None


class OtherShapes:
    """Changes the sizes of one script, whatever edit it carries. Kernels and wrappers are left as they are."""

    def __init__(self, script: Script, arguments: Sequence[str], calls: Sequence[Call]) -> None:
        self._own = {piece.file: piece.text for piece in script.pieces}
        self._same = Shape("", {}, tuple(arguments), script.node)
        values = [value for call in calls for each in call.callers for value in each.variables.values()]
        values += [value for call in calls for value in call.arguments.values()]
        self._extents = {n for value in values if isinstance(value, Tensor) for n in value.shape}
        found = {size for text in self._own.values() for size in Sizes(text, self._extents).values}
        found |= {int(word) for word in arguments if word.isdecimal() and int(word) > 1}
        self.sizes = sorted(found & self._extents)[:SHAPES]
        self.draws = [(file, i) for file, text in self._own.items() for i in range(len(_leading(Rewriter(text))))]
        self.draws = self.draws[-2 * SHAPES :]

    def resized(self, size: int, texts: dict[str, str]) -> Iterator[Shape]:
        """Yields the script with a smaller value for a size, and then with a larger one."""
        own, same = {file: texts.get(file, text) for file, text in self._own.items()}, self._same
        for other in _neighbours(size, self._extents):
            edited = {file: Sizes(text, self._extents).text({size: other}) for file, text in own.items()}
            arguments = tuple(str(other) if word == str(size) else word for word in same.arguments)
            node = same.node and re.sub(rf"(?<![\w.]){size}(?![\w.])", str(other), same.node)  # its id spells its sizes
            yield Shape(f"{other} in place of the size {size}", texts | edited, arguments, node)

    def broadcast(self, draw: tuple[str, int], texts: dict[str, str]) -> Shape | None:
        """Gives the script with a first dimension of 1 in one random tensor, so that a whole batch shares it."""
        file, position = draw
        source = Rewriter(texts.get(file, self._own[file]), file)
        for node in _leading(source)[position : position + 1]:
            words = f"1 in place of `{source.code(node)}` in the tensor that line {node.lineno} of the script draws"
            return replace(self._same, words=words, texts=texts | {file: source.edited([source.replacing(node, "1")])})
        return None


def _neighbours(size: int, taken: Collection[int]) -> list[int]:
    """Keeps a power of two one, and any other size a multiple of the same powers of two, which kernels may rely on."""
    if size & (size - 1) == 0:
        return [n for n in (size // 2, size * 2) if n > 1]
    step = 2 * (size & -size)
    below = next((n for n in range(size - step, 1, -step) if n not in taken), 0)
    above = next(n for n in range(size + step, size + step * (len(taken) + 2), step) if n not in taken)
    return [n for n in (below, above) if n]


def _leading(source: Rewriter) -> list[ast.expr]:
    """Finds the first dimension of each random tensor that has several."""
    inside = {node for kernel in filter(is_kernel, ast.walk(source.tree)) for node in ast.walk(kernel)}
    found = []
    for call in find_all(source.tree, ast.Call):
        if call not in inside and _DRAWS.fullmatch(name_of(call)):
            listed = [each.elts for each in call.args if isinstance(each, ast.Tuple | ast.List)]
            sizes = listed[0] if listed else [] if name_of(call) == "randint" else call.args
            if len(sizes) > 1 and not isinstance(sizes[0], ast.Starred) and source.code(sizes[0]) != "1":
                found.append(sizes[0])
    return found
