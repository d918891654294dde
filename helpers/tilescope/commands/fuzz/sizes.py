"""Varies the integers of a test: its sizes, and the options that it passes as integers."""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...toolchain.targets import Target
from ...util.rewriting import find_all
from ..literals import SMALL, Number, behind_others, folded, name_of, number
from .edits import Edit, Variation
from .naming import name_of_literal
from .survey import Survey, distinct
from .words import NO_INPUT, TUNING

_ELEMENTS = 1 << 20  # a size may grow until the tensors have this many, or four times what they had
_MOST_PAIRS = 8  # places of one size, up to which each two of them are split off too
_LENGTHS = re.compile(r"len|offset|count|ptr|start|size", re.IGNORECASE)
GRID_AXIS = 65535


@dataclass(frozen=True)
class Size:
    """Holds the places of a test that are changed together."""

    survey: Survey
    name: str
    value: int
    nodes: tuple[ast.expr, ...]
    whole: bool  # no equal number is left behind, which might have to stay equal
    is_dimension: bool
    splits: bool = False  # it is one use of a size that has others

    def edit(self, value: int, rank: float = 0.0) -> Edit:
        source = self.survey.source
        return Edit(
            "size" if self.is_dimension else "option",
            f"{self.name} at {[source.span(node)[0] for node in self.nodes]}",
            f"{self.name} = {value} in place of {self.value}",
            tuple(source.replacing(node, str(value)) for node in self.nodes),
            rank,
            needs_reference=not self.whole,
            moves_reference=None if self.is_dimension or TUNING.search(self.name) else True,
            number=(self.value, value),
            with_number=self.edit,
        )


def sizes_of(survey: Survey) -> list[Size]:
    """Finds each number of the test that reaches the wrapper, alone and together with those that equal it."""
    if not survey.wrappers:
        return []
    dimensions = {n for each in survey.operands for n in each.shape}
    dimensions |= {n for draw in survey.draws for each in draw.results for n in each.shape}
    passed = _passed_integers(survey)
    found = [(number(v, n, above), own) for n, above, own in survey.literals if (v := folded(n)) is not None]
    found = [(each, own) for each, own in found if not _is_fixed(survey, each)]
    own_places = [
        each for each, own in found if own and (_is_size(each, dimensions, passed) or _is_setting(survey, each))
    ]
    values = {each.value for each in own_places}
    others: set[float] = {each.value for each, _ in found if each.value not in values and each.value > 2}
    others |= {n.value for n, _, _ in survey.literals if isinstance(n, ast.Constant) and isinstance(n.value, float)}
    stale = behind_others(others - {0.5, 0.25, 0.1, 0.01, 0.02, 0.05}, values & dimensions)
    sizes = []
    for value in dict.fromkeys(each.value for each in own_places if each.value not in stale):
        places = [each for each in own_places if each.value == value]
        echoes = tuple(each.node for each, own in found if each.value == value >= SMALL and each not in places)
        named = [each for each in places if not each.in_shape]
        is_dimension = value in dimensions or value not in passed
        nodes = (*(each.node for each in places), *echoes)
        name = " = ".join(dict.fromkeys(name_of_literal(survey, each.node) for each in named or places[:1]))
        if value > 1 or len(places) == 1:
            sizes.append(Size(survey, name, value, nodes, value > 1 or bool(named), is_dimension))
        elif shaped := [each.node for each in places if each.in_shape]:
            sizes.append(Size(survey, name_of_literal(survey, shaped[0]), value, tuple(shaped), False, is_dimension))
        alone = [each.node for each in named if len(nodes) > 1 and not survey.is_handed_to_one_side(each.node)]
        sizes += [Size(survey, name_of_literal(survey, node), value, (node,), False, is_dimension) for node in alone]
    return sizes + list(_splits(survey, passed))


def _passed_integers(survey: Survey) -> set[int]:
    values = (value for call in (*survey.wrappers, *survey.subjects) for value in call.scalars.values())
    return {n for value in values for n in (value if isinstance(value, tuple) else [value]) if type(n) is int}


def _is_size(each: Number, dimensions: set[int], passed: set[int]) -> bool:
    if each.in_shape:
        return each.value in dimensions and each.value > 0
    return each.stands_alone or (each.value >= SMALL and each.value in dimensions | passed)


def _is_setting(survey: Survey, each: Number) -> bool:
    """Whether it is passed to one of the test's own functions."""
    holder = _holder(survey, each.node)
    return isinstance(holder, ast.Call) and name_of(holder) in {getattr(f, "name", None) for f in survey.test_scopes}


def _holder(survey: Survey, node: ast.AST) -> ast.AST:
    while isinstance(node := survey.source.parents[node], ast.keyword | ast.Tuple | ast.List):
        pass
    return node


def _is_fixed(survey: Survey, each: Number) -> bool:
    """Whether a number is an axis, an index, a seed or the like."""
    parent = survey.source.parents[each.node]
    if isinstance(parent, ast.Call) and name_of(parent) == "randint" and each.value < SMALL:
        return True
    return isinstance(parent, ast.UnaryOp | ast.Subscript) or bool(NO_INPUT.search(name_of_literal(survey, each.node)))


def _splits(survey: Survey, passed: set[int]) -> Iterator[Size]:
    """Gives one or two dimensions a size of their own, where the test uses one size for several."""
    uses: dict[str, list[tuple[ast.expr, str, int]]] = {}
    for draw in survey.draws:
        call = survey.nodes[draw.site]
        shape = next((each.elts for each in call.args if isinstance(each, ast.Tuple | ast.List)), call.args)
        sizes = draw.results[0].shape if draw.results else ()
        for axis, (node, size) in enumerate(zip(shape, sizes) if len(shape) == len(sizes) else ()):
            if size > 1 and size not in passed:
                words = f"{survey.name_of_draw(draw)}.shape[{axis}]"
                uses.setdefault(survey.source.code(node), []).append((node, words, size))
    for same in (same for same in uses.values() if len(same) > 1):
        pairs = itertools.combinations(same, 2) if 3 < len(same) <= _MOST_PAIRS else ()
        for chosen in [*((each,) for each in same), *pairs]:
            nodes, names, sizes = zip(*chosen)
            yield Size(survey, " = ".join(names), sizes[0], nodes, False, True, splits=True)


def blocks_of(survey: Survey) -> list[int]:
    """Lists the sizes at which the code may act otherwise: its tiles' sides, and the bounds in its source."""
    tiles = sorted((n for n in survey.first.blocks if n >= SMALL), reverse=True)
    written = {int(n) for n in re.findall(r"(?<![\w.-])\d{2,5}(?![\w.])", survey.implementation_text)}
    return [*tiles, *sorted(n for n in written - set(tiles) if 16 <= n <= GRID_AXIS + 1)][:8]


def size_edits(survey: Survey, sizes: Sequence[Size], target: Target) -> Iterator[Variation]:
    blocks = blocks_of(survey)
    plain = [size for size in sizes if size.is_dimension and not size.splits]
    for size in sizes:
        tied = any(other.value != size.value and _related(other.value, size.value) for other in plain)
        values = [n for n in dict.fromkeys(_candidates(size, sizes, blocks, target)) if n != size.value and n >= 0]
        for position, value in enumerate(values):
            if not survey.references and value < size.value and tied and ".shape[" in size.name:
                continue  # another size may have been worked out from it by hand
            edit = size.edit(value, position * (2 if size.splits else 1) + 2 * len(size.nodes) * size.splits)
            if affordable(survey, (edit,)):
                yield (edit,)
            elif size.whole:  # the other sizes make room
                others = [other for other in plain if other.whole and other is not size and other.value > 4]
                yield (edit, *(other.edit(16 if other.value > 32 else 2) for other in others))
    yield from ((edit,) for edit in (*_shortened(survey), *_emptied(survey)))
    whole = [size for size in plain if size.whole]
    if len(whole) > 1:
        widest = max(blocks[:1], default=32)
        yield tuple(size.edit(size.value + 1, 3) for size in whole)
        for rank, grow in enumerate((lambda n: 2 * n + 3, lambda n: 3 * n, lambda n: n + 2 * widest + 8), 4):
            for spared in (0, 2, 15):  # a small size, such as a number of heads, may have to stay
                grown = [size for size in whole if size.value > spared]
                variation = tuple(size.edit(grow(size.value), rank + spared / 4) for size in grown)
                if len(grown) > 1 and affordable(survey, variation):
                    yield variation


def _shortened(survey: Survey) -> Iterator[Edit]:
    """Cuts some of the tensors that have one shape, where their sizes are not written out for each."""
    for call in distinct(survey.wrappers)[:1]:
        node, passed = survey.nodes[call.site], _passed_integers(survey)
        names = [each.id for each in node.args if isinstance(each, ast.Name)]
        block = survey.source.siblings(statement := survey.statement(node))
        bound = {
            n.id: s
            for s in block[: block.index(statement)]
            if isinstance(s, ast.Assign)
            for n in find_all(s.targets[0], ast.Name)
        }
        given = (
            dict(zip(names, call.tensors))
            if node.args[: len(call.tensors)] == [a for a in node.args if isinstance(a, ast.Name)][: len(call.tensors)]
            else {}
        )
        for shape in dict.fromkeys(each.shape for each in given.values()):
            same = [name for name, each in given.items() if each.shape == shape and each.is_float and name in bound]
            for chosen in dict.fromkeys([tuple(same[:1]), tuple(same[1:])]) if len(same) > 1 else ():
                for axis, size in ((axis, size) for axis, size in enumerate(shape) if size > 3 and size not in passed):
                    for rank, new in enumerate((size // 2, size - 1), 2):
                        cuts = (
                            survey.source.wrapping(bound[n], f"{{}}; {n} = shortened({n}, {axis}, {new})")
                            for n in chosen
                        )
                        sides = " = ".join(f"{name}.shape[{axis}]" for name in chosen)
                        yield Edit("size", sides, f"{sides} = {new} in place of {size}", tuple(cuts), 2 * rank, True)


def _emptied(survey: Survey) -> Iterator[Edit]:
    """Makes one sequence empty, or of length 1, in a table of lengths or offsets that is written out."""
    for node, _, own in survey.literals:
        if own and isinstance(node, ast.List) and name_of(_holder(survey, node)) == "tensor" and len(node.elts) > 1:
            values = [folded(each) for each in node.elts]
            name = name_of(survey.statement(node))
            if None not in values and _LENGTHS.search(name):
                offsets = values[0] == 0 and len(values) > 2
                for length in (0, 1):
                    position, change = int(offsets), survey.source.replacing(node.elts[int(offsets)], str(length))
                    words = f"{name}[{position}] = {length} in place of {values[position]}"
                    yield Edit("size", name, words, (change,), 3 + length, True)


def _candidates(size: Size, sizes: Sequence[Size], blocks: list[int], target: Target) -> Iterator[int]:
    """Yields new values for a size, the likeliest to show a fault first."""
    n = size.value
    if size.splits:
        yield from (n + 16, n // 2 if n > 3 else 2 * n, n + 1, 2 * n)
        return
    if not size.is_dimension:
        yield from (n + 1, n - 1, 2 * n, 1, n // 2, 0, 3, 4 * n + 1)
        return
    yield n + 1
    near = sorted(blocks, key=lambda block: (block < n / 4, abs(math.log(block / max(n, 1)))))
    yield from (max(2 * block + 3, n + block + 3) for block in near[:2])
    yield from (1, 0, n // 2 if n > 3 else 2 * n, n + 8 if n > 8 else 3 * n, 2 * n, n - 1)
    yield from (block + 1 for block in near)
    yield from (2 * target.processors + 5, 3 * n // 2, 3, 2, n + 2)
    yield from (2 * block for block in near[:2])
    yield from (block + step for block in near[:3] for step in (0, -1))
    yield from (other.value for other in sizes if other.is_dimension and not other.splits)
    yield from (9 * block + 1 for block in near[:1])
    yield from (1031, 4099, 2 * max(blocks, default=0) + 1, 3 * n, GRID_AXIS + 2)


def affordable(survey: Survey, variation: Variation) -> bool:
    """Whether the tensors stay small enough to run many such variations."""
    elements = max((math.prod(each.shape) for each in survey.operands), default=1)
    growth = math.prod(edit.number[1] / max(edit.number[0], 1) for edit in variation if edit.number)
    return elements * growth <= max(_ELEMENTS, 4 * elements)


def _related(a: int, b: int) -> bool:
    return min(a, b) > 1 and (max(a, b) % min(a, b) == 0 or abs(a - b) == 1)
