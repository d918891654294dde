"""Findings and reports, as a terminal shows them."""

import pytest

from tilescope.model.findings import Finding, Related, Report, Unchecked
from tilescope.render.text import finding_text, summary

pytestmark = pytest.mark.quick

RACE = Finding("race", "error", "k", "a.py", 9, "they collide", [Related("a.py", 12, "the other", "load()")], "store()")


def test_a_finding_shows_both_lines_under_one_margin():
    assert finding_text(RACE).splitlines() == [
        "error[race]: they collide",
        "  --> a.py:9, in k",
        " 9 | store()",
        "  ::: a.py:12: the other",
        "12 | load()",
        "   = seen: 1 time",
    ]


@pytest.mark.parametrize(
    "fields, verdict",
    [
        ({}, "no findings"),
        ({"findings": [RACE, RACE]}, "2 errors"),
        ({"unchecked": [Unchecked("k", "why")]}, "NOT FULLY CHECKED (1 reason)"),
        ({"accepted": 3}, "no new findings; 3 accepted by the baseline"),
        ({"silenced": 1}, "no findings; 1 silenced by comments"),
    ],
)
def test_the_summary_leaves_nothing_unsaid(fields, verdict):
    assert (
        summary(Report("3.6.0", "sm90", [{}, {}], **fields))
        == f"2 launches on the CPU, Triton 3.6.0 for sm90: {verdict}"
    )
