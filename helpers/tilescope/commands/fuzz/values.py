"""Varies the values of a test's tensors where they are drawn, so that the reference gets the same ones."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .edits import Edit, Variation
from .runs import Call
from .sizes import blocks_of
from .survey import Survey, distinct
from .words import ANY_REAL, CONSTANTS, INTEGERS, MASKABLE, SENTINEL, UNIT


class _Pattern(NamedTuple):
    words: str
    template: str
    extreme: bool = False
    leaves_domain: bool = False


def _map(words: str, expression: str, **traits: bool) -> _Pattern:
    return _Pattern(words, f"revalued({{}}, lambda x: {expression})", **traits)


def _fill(words: str, where: str, value: str, **traits: bool) -> _Pattern:
    return _Pattern(words, f"filled({{}}, {where}, {value})", **traits)


def value_edits(survey: Survey) -> Iterator[Variation]:
    together: dict[str, list[Edit]] = {}
    for draw in (draw for draw in survey.draws if draw.results):
        for rank, pattern in enumerate(_patterns(survey, draw)):
            name, wrap = survey.name_of_draw(draw), survey.source.wrapping(survey.nodes[draw.site], pattern.template)
            edit = Edit("values", f"values of {draw.site}", f"{name} {pattern.words}", (wrap,), rank * 1.2)
            edit = dataclasses.replace(edit, extreme=pattern.extreme, leaves_domain=pattern.leaves_domain)
            valid = draw.function in INTEGERS or not (pattern.extreme or pattern.leaves_domain)
            edit = dataclasses.replace(
                edit, needs_reference=not valid or draw.function in CONSTANTS, moves_reference=True
            )
            together.setdefault(pattern.words, []).append(edit)
            yield (edit,)
    yield from (tuple(edits) for edits in together.values() if len(edits) > 1)
    yield from ((edit,) for edit in (*_gradients(survey), *_parameters(survey)))


def _patterns(survey: Survey, draw: Call) -> Iterator[_Pattern]:
    [result, *_] = draw.results
    users = [each for each in survey.operands if draw.site in dict(each.draws)]
    parts = list(_parts(survey, result.shape))
    if draw.function in ANY_REAL:
        yield from _of_any_real(survey, parts, wide=all(each.dtype == "float32" for each in users))
    elif draw.function in UNIT:
        yield from _of_unit(
            survey, parts, as_drawn=all(dict(each.draws)[draw.site] and each.is_float for each in users)
        )
    elif draw.function in INTEGERS:
        yield from _of_integers(survey, draw, parts)
    elif draw.function in CONSTANTS and not any(each.written for each in users):
        if result.is_float and "mask" not in survey.name_of_draw(draw).lower():
            yield _map("not constant", "ramp(x)")
        elif draw.function.startswith("ones"):
            yield from (_fill(f"with zeros in {words}", where, "0") for words, where in parts)


def _parts(survey: Survey, shape: Sequence[int]) -> Iterator[tuple[str, str]]:
    """Yields parts of a tensor that a mask may cover, in words and as an index."""
    if not shape:
        return
    if len(shape) > 1:
        yield "its first row", "0"
    block = max((block for block in blocks_of(survey) if block < shape[-1]), default=shape[-1] // 2)
    yield f"its first {block} columns" if len(shape) > 1 else f"its first {block} elements", f"(..., slice({block}))"
    yield "the second half of its last axis", f"(..., slice({shape[-1] // 2}, None))"


def _of_any_real(survey: Survey, parts: list[tuple[str, str]], wide: bool) -> Iterator[_Pattern]:
    yield _map("with ties", "x.round()")
    yield _map("100 times as large", "x * 100", extreme=True)
    yield _map("all negative", "-x.abs() - 0.5")
    yield from (_fill(f"with zeros in {words}", where, "0") for words, where in parts[:1])
    yield from _masked(survey, parts)
    yield _map("all far below zero", "-x.abs() - 200", extreme=True)
    yield _map("all positive", "x.abs() + 0.5")
    yield _map("8 times as large", "x * 8")
    yield _map("all equal", "torch.full_like(x, 0.75)")
    yield _map("all zero", "torch.zeros_like(x)")
    if wide:
        yield _map("with a mean of 10,000", "x + 10_000", extreme=True)
        yield _map("all below -100,000", "-100 * x.abs() - 100_000", extreme=True)
    yield _map("1,000 times as small", "x / 1000", extreme=True)
    yield _map("1,000 times as large", "x * 1000", extreme=True)
    yield from (_fill(f"with zeros in {words}", where, "0") for words, where in parts[1:2])


def _of_unit(survey: Survey, parts: list[tuple[str, str]], as_drawn: bool) -> Iterator[_Pattern]:
    """What a test computes from `rand` may rely on its range, so only a tensor that is passed as drawn leaves it."""
    if as_drawn:
        yield _map("all negative", "-x", leaves_domain=True)
        yield _map("of both signs", "4 * x - 2", leaves_domain=True)
        yield _map("200 times as large", "x * 200", extreme=True)
    yield _map("with ties", "(4 * x).floor() / 4 + 0.125")
    for words, where in parts:
        yield _fill(f"drawn as 0 in {words}", where, "0")
        yield _fill(f"drawn as nearly 1 in {words}", where, "0.99")
    yield _map("drawn as 0 throughout", "torch.zeros_like(x)")
    yield _map("drawn as nearly 1 throughout", "torch.full_like(x, 0.99)")
    yield _map("drawn 100 times as small", "x / 100", extreme=True)
    if as_drawn:
        yield _map("all far below zero", "-x - 200", extreme=True, leaves_domain=True)
        yield _map("with a mean of 10,000", "x + 10_000", extreme=True)
        yield from _masked(survey, parts)


def _masked(survey: Survey, parts: list[tuple[str, str]]) -> Iterator[_Pattern]:
    if any(MASKABLE.search(op) for each in survey.references for op in each.ops):
        for words, where in parts:
            yield _fill(f"with minus infinity in {words}", where, 'float("-inf")', extreme=True)


def _of_integers(survey: Survey, draw: Call, parts: list[tuple[str, str]]) -> Iterator[_Pattern]:
    """Each stays within what the draw could have given, or is a value to which the wrapper gives a meaning."""
    call = survey.nodes[draw.site]
    bounds = [
        each for each in call.args[draw.function.endswith("like") :] if not isinstance(each, ast.Tuple | ast.List)
    ]
    known = [value for value in draw.scalars.values() if type(value) is int]
    named = {each.arg: each.value for each in call.keywords}
    low = named.get("low", bounds[0] if len(known) > 1 and bounds else None)
    high = named.get("high", bounds[len(known) > 1] if len(bounds) > (len(known) > 1) else None)
    if high is not None:
        least, most = survey.source.code(low) if low else "0", f"{survey.source.operand(high, ast.Sub)} - 1"
        yield _fill("all at the lowest value", "...", least)
        yield _fill("all at the highest value", "...", most)
        for words, where in parts[:2]:
            yield _fill(f"at the lowest value in {words}", where, least)
    for wrapper in distinct(survey.wrappers):
        for name, value in {**wrapper.defaults, **wrapper.scalars}.items():
            if SENTINEL.search(name) and type(value) is int:
                for words, where in parts[-2:]:
                    yield _fill(f"equal to {name} in {words}", where, str(value), leaves_domain=True)


def _gradients(survey: Survey) -> Iterator[Edit]:
    """Where each backward pass starts from ones, a kernel that ignores its incoming gradient passes."""
    calls, source = distinct(survey.backward), survey.source
    if not any(call.launches for call in survey.backward) or all(call.launches for call in survey.backward):
        return
    nodes = [survey.nodes[call.site] for call in calls]
    roots = [
        n.args[0] if call.function == "grad" and n.args else getattr(n.func, "value", n)
        for call, n in zip(calls, nodes)
    ]
    if all(not call.tensors or (call.function == "grad" and len(node.args) == 2) for call, node in zip(calls, nodes)):
        if not any(each.arg in ("gradient", "grad_outputs") for node in nodes for each in node.keywords):
            halved = tuple(source.wrapping(root, "(0.5 * ({}))") for root in roots)
            yield Edit("values", "gradient", "an incoming gradient of 0.5 in place of 1", halved, 0, True, True)
        sums = [
            root.func.value
            for root in roots
            if isinstance(root, ast.Call) and isinstance(root.func, ast.Attribute) and root.func.attr in ("sum", "mean")
        ]
        if len(sums) == len(roots):
            uneven = tuple(source.wrapping(each, "weighted({})") for each in sums)
            yield Edit("values", "gradient", "an incoming gradient that is not constant", uneven, 1, True, True)


def _parameters(survey: Survey) -> Iterator[Edit]:
    """A module's weights often start as ones and its biases as zeros, so a kernel that ignores them passes."""
    built = survey.modules
    if len(built) > 1 and all(call.builds == built[0].builds for call in built):
        wraps = tuple(survey.source.wrapping(survey.nodes[call.site], "with_varied_parameters({})") for call in built)
        yield Edit("values", "parameters", "module parameters that are not all 1 or all 0", wraps, 1, True, True)
