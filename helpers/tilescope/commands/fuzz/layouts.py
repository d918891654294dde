"""Varies how a test's tensors lie in memory, at the call that hands them over. Their values stay."""

from __future__ import annotations

import math
from collections.abc import Iterator

from .edits import Changes, Edit, Variation
from .runs import Call, Operand
from .survey import Survey, distinct
from .words import ANY_REAL, UNIT

# The function in `harness.py`, its words, and the fewest axes for which it differs from those before it.
_LAYOUTS = (
    ("transposed", "transposed", 2),
    ("strided", "as every other element of a wider tensor", 1),
    ("sliced", "as a slice of a tensor with longer rows", 2),
    ("offset", "at an offset into its storage", 1),
    ("channels_last", "with its channels last", 4),
    ("outer_axes_swapped", "with two outer axes swapped in memory", 3),
    ("sliced_in_the_middle", "as a slice along its second axis", 3),
)


def layout_edits(survey: Survey) -> Iterator[Variation]:
    for call in distinct(survey.wrappers):
        for position, operand in enumerate(call.tensors):
            yield from _of_operand(survey, call, position, operand, _name(survey, call, position))
        if not survey.references and differentiable(survey, call):
            function, knob = survey.nodes[call.site].func, f"gradient of {call.site}"
            control = (survey.source.wrapping(function, "with_equal_gradients({}, copied)"),)
            for rank, (layout, words) in enumerate([("expanded", "expanded"), *_layouts(call.results[0])]):
                wrap = survey.source.wrapping(function, f"with_equal_gradients({{}}, {layout})")
                yield (Edit("layout", knob, f"the incoming gradient {words}", (wrap,), rank, control=control),)
    for call in distinct(call for call in survey.backward if call.launches and survey.references):
        for position, operand in enumerate(call.tensors):
            if not operand.requires_grad:
                yield from _of_operand(survey, call, position, operand, "the incoming gradient")


def differentiable(survey: Survey, call: Call) -> bool:
    """Whether the test runs a backward pass of this wrapper."""
    return any(each.launches for each in survey.backward) and any(each.requires_grad for each in call.results[:1])


def _layouts(operand: Operand) -> list[tuple[str, str]]:
    return [(layout, words) for layout, words, axes in _LAYOUTS if len(operand.shape) >= axes]


def _of_operand(survey: Survey, call: Call, position: int, operand: Operand, name: str) -> Iterator[Variation]:
    def laid_out(layout: str) -> Changes:
        settings = f"{position}, {layout}" + ", written=True" * (operand.written and not call.function)
        template = f"with_layout({{}}, {settings})"
        if not survey.references:
            template = f"agreeing({{}}, lambda function: with_layout(function, {settings}))"
        return (survey.source.wrapping(survey.nodes[call.site].func, template),)

    knob, control = f"layout {position} of {call.site}", laid_out("copied")
    for rank, (layout, words) in enumerate(_layouts(operand)):
        yield (Edit("layout", knob, f"{name} {words}", laid_out(layout), rank * 1.5, control=control),)
    draws = [draw for draw in survey.draws if draw.site in dict(operand.draws)]
    drawn = len(draws) == 1 and draws[0].function in ANY_REAL | UNIT and math.prod(operand.shape) > 1
    if drawn and (call.function or not operand.written):  # autograd itself hands an expanded gradient to any kernel
        same = survey.source.wrapping(survey.nodes[draws[0].site], "revalued({}, lambda x: x[:1])")
        words = f"{name} expanded along its first axis"
        yield (Edit("layout", knob, words, (same, *laid_out("expanded")), 2, control=(same, *control)),)


def _name(survey: Survey, call: Call, position: int) -> str:
    name = call.tensors[position].name
    return (
        name if name.isidentifier() else f"tensor {position + 1} of {survey.source.code(survey.nodes[call.site].func)}"
    )
