"""Varies the flags and scalars that a test passes, or leaves at their defaults."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from .edits import Changes, Edit, Variation
from .naming import name_of_literal
from .runs import Call
from .survey import Survey, distinct
from .words import NO_INPUT, TUNING


def option_edits(survey: Survey) -> Iterator[Variation]:
    defaults = {name: value for call in survey.subjects for name, value in call.defaults.items()}
    left = (
        edit for name in defaults if not NO_INPUT.search(name) for edit in _of_default(survey, name, defaults[name])
    )
    return ((edit,) for edit in (*left, *_of_literals(survey)))


def _of_literals(survey: Survey) -> Iterator[Edit]:
    """Changes a literal that reaches the wrapper: where it has a name of its own, and wherever it is written."""
    passed = {repr(value) for call in survey.subjects for value in call.scalars.values()} - {"'cuda'", "'cpu'"}
    places: dict[str, dict[str, list[ast.Constant]]] = {}
    for node, _, own in survey.literals:
        if own and isinstance(node, ast.Constant) and type(node.value) in (bool, float, str):
            name = name_of_literal(survey, node)
            if repr(node.value) in passed and not NO_INPUT.search(name):
                places.setdefault(repr(node.value), {}).setdefault(name, []).append(node)
    for by_name in places.values():
        groups = {" = ".join(by_name): [node for nodes in by_name.values() for node in nodes]}
        for name, nodes in by_name.items():
            if len(nodes) > 1 or not survey.is_handed_to_one_side(nodes[0]) or TUNING.search(name):
                groups[name] = nodes
        for name, nodes in groups.items():
            for rank, new in enumerate(_others(survey, name, old := nodes[0].value)):
                changes = tuple(survey.source.replacing(node, repr(new)) for node in nodes)
                words = f"{name} = {new!r} in place of {old!r}"
                yield Edit("option", name, words, changes, rank, moves_reference=not TUNING.search(name))


def _of_default(survey: Survey, name: str, default: Any) -> Iterator[Edit]:
    """Passes a value to each call that has a parameter of this name: the wrapper, and the reference if it has one."""
    own = distinct(call for call in survey.outer if survey.scope(survey.nodes[call.site]) in survey.test_scopes)
    takers = [call for call in own if name in call.defaults and (call in survey.subjects or _is_reference(call))]
    shared = any(call not in survey.subjects for call in takers)
    tuning = bool(TUNING.search(name)) and not shared
    if survey.references and not shared and not tuning:
        return

    def passing(code: str) -> Changes:
        return tuple(survey.source.adding_keyword(survey.nodes[call.site], name, code) for call in takers)

    for rank, new in enumerate(_others(survey, name, default)):
        words = f"{name} = {new!r} in place of its default, {default!r}"
        valid = isinstance(default, bool | str)
        yield Edit("option", name, words, passing(repr(new)), rank, not valid, moves_reference=not tuning)
    if default is None and shared and (tensors := _tensors(survey)):
        for rank, (words, code) in enumerate(tensors):
            others = tuple(passing(other) for _, other in tensors if other != code)
            words = f"{name} as a tensor of shape {words}, in place of None"
            yield Edit("option", name, words, passing(code), rank + 1, True, True, alternatives=others)


def _is_reference(call: Call) -> bool:
    return not call.launches and not call.compares and (bool(call.tensors and call.results) or call.builds is not None)


def _others(survey: Survey, name: str, value: Any) -> list[Any]:
    """Gives other values that a parameter with this one may well take."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        if 0 < abs(value) < 0.01:  # such as an epsilon, whose place in a formula shows only when it is large
            return [0.1]
        return [0.5, 0.1] if value == 0 else [value / 2, value * 2] if abs(value) >= 1 else [value / 2, 0.0]
    if isinstance(value, int):
        found = [value * 2, value // 2] if TUNING.search(name) else [value + 1, value + 2, 0, 1, 2 * value, 8]
        return [each for each in dict.fromkeys(found) if each != value and (each or not TUNING.search(name))]
    if isinstance(value, str):
        lines = [line for line in survey.implementation_text.splitlines() if name in line or repr(value)[1:-1] in line]
        words = re.findall(r"""["'](\w{1,20})["']""", "\n".join(lines))
        return [each for each in dict.fromkeys(words) if each != value][:4]
    return [3, 20] + [0.5] * (not re.search(r"window|size|len|top_?k|_k$|index|dim", name))


def _tensors(survey: Survey) -> list[tuple[str, str]]:
    """Gives the tensors that an optional parameter may stand for, such as a bias or a residual, as words and code."""
    floats = [each for wrapper in survey.wrappers[:1] for each in (*wrapper.tensors, *wrapper.results) if each.is_float]
    shapes = [shape for each in floats for shape in (each.shape[-1:], each.shape, each.shape[:1], each.shape[1:2])]
    shapes += [(each.shape[0], each.shape[-1]) for each in floats if len(each.shape) > 2]
    made = "ramp(torch.zeros({}, dtype=torch.{}, device='cuda'))"
    return [(str(list(shape)), made.format(shape, floats[0].dtype)) for shape in dict.fromkeys(shapes) if shape][:6]
