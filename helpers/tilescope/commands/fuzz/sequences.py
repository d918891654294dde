"""Varies what happens before and after a test's call: other calls, and a second backward pass."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ...util.rewriting import Change, find_all
from ..literals import name_of
from .edits import Edit, Variation
from .layouts import differentiable
from .runs import Call
from .survey import Survey, distinct


def sequence_edits(survey: Survey) -> Iterator[Variation]:
    source = survey.source
    for call in distinct(survey.wrappers):
        function, knob = survey.nodes[call.site].func, f"calls of {call.site}"
        if survey.references:
            yield from ((edit,) for edit in _repetitions(survey, call))
        others = (
            ("after_another_call", "an earlier call, while the same tensors held other values"),
            ("before_another_call", "a later call with other tensors, before the result is used"),
        )
        remembers = any(each.remembers for each in survey.wrappers if each.site == call.site)  # by design, it may be
        for rank, (helper, words) in enumerate(() if remembers else others, 1):
            plain = f"{helper}({{}}, VALUES)"
            template = plain if survey.references else f"agreeing({{}}, lambda function: {plain.format('function')})"
            edit, control = (
                (source.wrapping(function, template.replace("VALUES", v)),) for v in ("other_values", "copied")
            )
            yield (Edit("sequence", knob, words, edit, rank, control=control),)
        if not survey.references and differentiable(survey, call):
            wrap = source.wrapping(function, "with_repeatable_gradients({})")
            yield (Edit("sequence", f"passes of {call.site}", "a second backward pass", (wrap,)),)
    for call in distinct(call for call in survey.backward if call.launches and survey.references):
        wrap = source.wrapping(survey.nodes[call.site].func, "after_another_backward({})")
        yield (Edit("sequence", f"passes of {call.site}", "a second backward pass", (wrap,)),)


def _repetitions(survey: Survey, wrapper: Call) -> Iterator[Edit]:
    """Runs the test's block twice, from its first tensor on. Modules that it built before that are used again."""
    source = survey.source
    making = [call for call in survey.outer if call.results and call.function not in ("cuda", "to")]
    drawing = {each.site for draw in survey.draws for each in (draw, *draw.ancestors())}
    makers = {each.site for call in making for each in (call, *call.ancestors()) if each.builds is None} | drawing
    if survey.backward:  # else their parameters' gradients would add up
        makers |= {each.site for call in survey.modules for each in (call, *call.ancestors())}
    for call in (wrapper, *wrapper.ancestors()):
        block = source.siblings(last := survey.statement(survey.nodes[call.site]))
        sites = [{source.span(node) for node in find_all(each, ast.Call)} for each in block[: block.index(last) + 1]]
        if not any(drawing & each for each in sites):
            continue
        body = block[next(i for i, each in enumerate(sites) if makers & each) :]
        texts = [n for each in body for n in ast.walk(each) if isinstance(n, ast.Constant) and n.lineno != n.end_lineno]
        if (
            texts
            or source.indent(body[0]).strip()
            or any(isinstance(each, ast.FunctionDef | ast.ClassDef) for each in body)
        ):
            continue
        first, lines, indent = body[0].lineno, source.text.split("\n"), source.indent(body[0])
        changes = [source.replacing_lines(first, first - 1, f"{indent}for _ in range(2):\n")]
        for line in range(first, (body[-1].end_lineno or 0) + 1):
            at = source.replacing_lines(line, line - 1).start + len(indent)
            changes += [Change("", at, at, "    ")] * (
                bool(lines[line - 1].strip()) and lines[line - 1].startswith(indent)
            )
        if not any(name_of(node) == "manual_seed" for each in body for node in find_all(each, ast.Call)):
            yield Edit(
                "sequence", f"calls of {wrapper.site}", "a second call with new values", tuple(changes), new_line=first
            )
        return
