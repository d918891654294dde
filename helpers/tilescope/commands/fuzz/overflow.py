"""Turns an address that would wrap at a larger size into the size at which it does."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping

from ...model.findings import Finding
from .edits import Edit
from .runs import Outcome
from .sizes import Size
from .survey import Survey

_GUARD = re.compile(r"2\s*\*\*\s*3[012]|1\s*<<\s*3[012]|iinfo|\d{10}|INT32_MAX|0x[78][0f]{7}", re.IGNORECASE)


def overflowing(survey: Survey, grown: Mapping[Size, Outcome]) -> Iterator[tuple[Edit, Finding]]:
    """`grown` has a run in which a size was changed. It shows which size the overflowing tensor grows with."""
    if _GUARD.search(survey.implementation_text):  # the wrapper may refuse such a size, or widen its indices for it
        return
    for finding in survey.first.report.findings:
        if finding.rule != "int-overflow/at-larger-size" or finding.severity != "error":
            continue
        key = finding.kernel, finding.details["tensor"]
        before = survey.first.shapes.get(key, ())
        for size, outcome in grown.items():
            after = outcome.shapes.get(key, ())
            if before and after and after[0] != before[0] and after[1:] == before[1:]:
                value = size.value * (finding.details["wraps_from_elements"] * 17 // 16 // math.prod(before) + 1)
                if not _bounded_below(survey, value):
                    code = f"at_full_size({value}, {size.value})"
                    changes = tuple(survey.source.replacing(node, code) for node in size.nodes)
                    yield dataclasses.replace(size.edit(value), changes=changes, number=None), finding
                    break


def _bounded_below(survey: Survey, value: int) -> bool:
    """Whether the wrapper refuses inputs with a bound that the tensors' own rows do not account for."""
    rows = max((each.shape[-1] for each in survey.operands if len(each.shape) > 1), default=0)
    bounds = re.findall(r"(?:assert|if) .*?(?:<=?|>=?) *(\d{4,})", survey.implementation_text)
    return any(int(bound) < value and (not rows or int(bound) in (65535, 65536)) for bound in bounds)
