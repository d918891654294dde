"""Writes the sections of a page about a wrong answer: its error, the experiments, the suspects and the fix."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...model.outcome import ON_CPU
from ...oracle.error_picture import error_picture
from ...render import display
from ...render.display import Html
from ...render.errors import error_maps
from ...util.files import shown
from ..explain.results import Explanation, amount, largest_error
from .comparing import Seen


def headline(seen: Seen) -> Html:
    size = math.prod(seen.shape)
    what = f"{seen.wrong:,} of {size:,} elements are" if size > 1 else "the result is"
    return display.say(f"**Wrong answer.** At `{shown(seen.place[0])}:{seen.place[1]}`, {what} off, {_by(seen.worst)}.")


def first_suspect(explanation: Explanation) -> list[Html]:
    if not explanation.suspects:
        return [display.say("**No line stands out.** What the experiments ruled out is below.")]
    first = explanation.suspects[0]
    if first.proved:  # the verdict has that finding already
        fix = next((suspect for suspect in explanation.suspects if suspect.patch), None)
        return (
            [display.say("With this edit the comparison passes."), display.diff(fix.patch)] if fix and fix.patch else []
        )
    label = "The likely fault" if first.patch else "The best lead, which is no proof,"
    parts = [display.say(f"**{label} is at `{first.file}:{first.line}`:** {first.evidence}.")]
    parts += [display.say(f"**Why:** an edit of this sort helps when {first.reason}.")] if first.reason else []
    return [*parts, display.diff(first.patch) if first.patch else display.code(first.code)]


def errors(seen: Sequence[Seen]) -> list[Html]:
    """Where some comparison fails, those that pass get a sentence and no figure."""
    parts, failing = [], any(each.wrong for each in seen)
    for each in seen:
        size, line = math.prod(each.shape), each.place[1]
        parts.append(display.code(each.code))
        if size == 1 or not each.worst or (failing and not each.wrong):
            verdict = "fails" if each.wrong else "passes"
            parts.append(display.say(f"This comparison {verdict}. Its error is {amount(each.worst)}."))
            continue
        title = f"At line {line}, {each.wrong:,} of {size:,} elements are off, {_by(each.worst)}"
        title = (
            title if each.wrong else f"The comparison at line {line} passes: its largest error is {amount(each.worst)}"
        )
        parts.append(
            Html(error_maps({"Actual against expected": each.picture}, each.shape, title)._repr_html_(), title)
        )
    return parts


def after_the_fix(explanation: Explanation, seen: Sequence[Seen]) -> list[Html]:
    before, after = explanation.comparison, explanation.mended
    patch = next((suspect.patch for suspect in explanation.suspects if suspect.patch), None)
    if before is None or after is None or patch is None:
        return [display.say("No edit that was tried makes the comparison pass, so there is no fix to show.")]
    shape, title = list(before.actual.shape), "With the edit, the largest error falls from {} to {}"
    title = title.format(amount(largest_error(before)), amount(largest_error(after)))
    result = display.say(f"{title}, {ON_CPU}.")
    if before.actual.size > 1:
        drawn = (each.picture for each in seen if (each.place, each.shape) == (before.place, shape))
        first = next(drawn, None) or error_picture(before, None)
        panels = {"As it is": first, "With the edit": error_picture(after, first["tile"])}
        result = Html(error_maps(panels, shape, title)._repr_html_(), title)
    caution = (
        "The edited script passes its comparison, and the checks find no new error in it. That holds for these inputs. "
        "A search can also find an edit that hides a fault, so read it before you take it."
    )
    return [display.diff(patch), result, display.say(caution)]


def _by(error: float) -> str:
    return "some of them NaN" if math.isnan(error) else f"by up to {amount(error)}"
