"""Turns an address that would wrap at a larger size into the size at which it does."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping

from ...model.findings import Finding
from .edits import Edit
from .runs import Outcome
from .sizes import GRID_AXIS, Size
from .survey import Survey

_MOST_ELEMENTS = 3 << 30  # of one tensor, so that the test and its reference fit on a GPU
_GUARD = re.compile(r"2\s*\*\*\s*3[012]|1\s*<<\s*3[012]|iinfo|\d{10}|INT32_MAX|0x[78][0f]{7}", re.IGNORECASE)


def overflowing(survey: Survey, grown: Mapping[Size, Outcome]) -> Iterator[tuple[Edit, Finding]]:
    """`grown` has a run in which a size was changed. It shows which size the overflowing tensor grows with."""
    if _GUARD.search(survey.implementation_text):  # the wrapper may refuse such a size, or widen its indices for it
        return
    for finding in survey.first.report.findings:
        if finding.rule != "int-overflow/at-larger-size" or finding.severity != "error":
            continue
        for size, outcome in grown.items():
            factor = _factor(survey.first, outcome, finding)
            if factor and not _bounded_below(survey, value := size.value * factor):
                changes = tuple(survey.source.replacing(n, f"at_full_size({value}, {size.value})") for n in size.nodes)
                yield dataclasses.replace(size.edit(value), changes=changes, number=None), finding
                break


def _factor(before: Outcome, after: Outcome, finding: Finding) -> int | None:
    """Says by how much the size that grew between two runs must grow for the address to wrap, if that can make it."""
    key = finding.kernel, finding.details["tensor"]
    old, new = (math.prod(run.shapes.get(key, (0,))) for run in (before, after))
    grids = [next((e["grid"] for e in run.report.launches if e["kernel"] == key[0]), None) for run in (before, after)]
    if not 0 < old < new or None in grids or before.shapes[key][1:] != after.shapes[key][1:]:
        return None
    factor: int = finding.details["wraps_from_elements"] * 17 // 16 // old + 1
    grown = [axis for axis, (a, b) in enumerate(zip(*grids)) if b > a]
    others = [(math.prod(shape), math.prod(after.shapes.get(name, shape))) for name, shape in before.shapes.items()]
    in_step = all(b * old <= a * new for a, b in others)  # no tensor grows with the size's square
    fits = factor * max(a for a, b in others if b > a) <= _MOST_ELEMENTS
    launches = all(axis == 0 or grids[0][axis] * factor <= GRID_AXIS for axis in grown)  # type: ignore[index]
    return factor if set(grown) & set(finding.details["grid_axes"]) and in_step and fits and launches else None


def _bounded_below(survey: Survey, value: int) -> bool:
    """Whether the wrapper refuses inputs with a bound that the tensors' own rows do not account for."""
    rows = max((each.shape[-1] for each in survey.operands if len(each.shape) > 1), default=0)
    bounds = re.findall(r"(?:assert|if) .*?(?:<=?|>=?) *(\d{4,})", survey.implementation_text)
    return any(int(bound) < value and (not rows or int(bound) in (65535, 65536)) for bound in bounds)
