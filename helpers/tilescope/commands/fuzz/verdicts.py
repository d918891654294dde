"""Decides whether a run of a variation passed, failed, or was no valid test of the kernel."""

from __future__ import annotations

import dataclasses
import enum
import re
from dataclasses import dataclass, field

from ...model.findings import COMPILER_KINDS, KINDS, Finding
from .edits import Variation
from .relations import broken_relation
from .runs import Judged, Outcome
from .survey import Survey

WEAK = 2  # times what rounding accounts for, from which a test that passes is hiding an error
_MARGIN = 4  # times the same, from which a variation fails. Among hundreds of them, some are unlucky
_WORSE = 10  # times an error that the test has already, from which a variation has found another
_PROVED = {"miscompile", "pipeline", "autotune", "broadcast"} | {name for name, kind in KINDS.items() if kind.undefined}
_ONE_IS_A_CONSTANT = re.compile(r"'(int|constexpr)' object has no attribute")  # Triton folds an argument of 1


class Result(enum.Enum):
    """Says how a variation came out."""

    PASSED = "passed"
    FAILED = "failed"
    REFUSED = "refused"  # by the wrapper, the compiler or the reference, or it broke a relation
    UNJUDGED = "not judged"


@dataclass
class Verdict:
    """Holds how one variation came out, and why."""

    result: Result
    reason: str = ""
    findings: list[Finding] = field(default_factory=list)
    wrong: list[Judged] = field(default_factory=list)
    comparisons: list[Judged] = field(default_factory=list)  # all, at the lines of the case
    signs: list[Finding] = field(default_factory=list)  # such as the op that made a NaN, which alone proves no fault


def proved(outcome: Outcome) -> list[Finding]:
    """Lists the faults that the checks have proved, whatever the values were."""
    errors = (each for each in outcome.report.findings if each.severity == "error" and each.kind in _PROVED)
    return [each for each in errors if each.rule != "int-overflow/at-larger-size" and "assert" not in each.rule]


def hidden_errors(survey: Survey) -> Verdict:
    """Judges the test's own input, for the faults that the test lets through."""
    first = survey.first
    wrong = [each for each in survey.references if each.is_float and each.excess > WEAK]
    failed = bool(wrong or proved(first))
    return Verdict(Result.FAILED if failed else Result.PASSED, "", proved(first), wrong, survey.references)


def judge(survey: Survey, variation: Variation, outcome: Outcome | None) -> Verdict:
    baseline = survey.baseline
    assert baseline is not None
    if outcome is None or outcome.stopped:
        return Verdict(Result.UNJUDGED, outcome.stopped if outcome else "its process died")
    if broken := broken_relation(baseline, outcome, bool(survey.references)):
        return Verdict(Result.REFUSED, broken)
    if (verdict := _if_it_stopped(survey, variation, outcome)) is not None:
        return verdict
    comparisons = [_at_its_lines(each, variation) for each in outcome.comparisons]
    comparisons = [each for each in comparisons if each.lines not in survey.no_judges]
    if not all(each.usable for each in comparisons):
        return Verdict(Result.REFUSED, "the reference has no defined result")
    if (verdict := _if_the_reference_strayed(survey, variation, comparisons)) is not None:
        return verdict
    known = {(each.kind, each.code) for each in proved(baseline)}
    findings = [each for each in proved(outcome) if (each.kind, each.code) not in known]
    wrong = [each for each in comparisons if _is_wrong(survey, variation, each)]
    if any(edit.trigger == "values" for edit in variation) and not wrong:  # equal indices make any scatter race
        findings = [each for each in findings if each.kind == "out-of-bounds"]
    if name := _outgrown(baseline, outcome, variation, findings, bool(wrong)):
        return Verdict(Result.REFUSED, f"{name} kept its size while another grew")
    if findings or wrong:
        signs = [each for each in outcome.report.findings if each.kind == "numeric"]
        return Verdict(Result.FAILED, "", findings, wrong, comparisons, signs)
    gaps = [each for each in outcome.report.unchecked if not each.rule.startswith(("script/", "run/no-launch"))]
    if {each.rule for each in gaps} - {each.rule for each in baseline.report.unchecked}:
        return Verdict(Result.UNJUDGED, gaps[0].reason)
    return Verdict(Result.PASSED, comparisons=comparisons)


def _if_it_stopped(survey: Survey, variation: Variation, outcome: Outcome) -> Verdict | None:
    """An exception refuses the input, unless it is the GPU's or the compiler's answer to a plain change of size."""
    loud = [each for each in outcome.report.findings if each.kind in ("launch", *COMPILER_KINDS)]
    loud = [each for each in loud if each.severity == "error"]
    plain = all(edit.trigger == "size" and not edit.needs_reference for edit in variation)
    faults = [each for each in loud if each.rule == "launch/grid-axis" or _ONE_IS_A_CONSTANT.search(each.message)]
    if plain and faults and any(call.raised for call in outcome.calls):
        return Verdict(Result.FAILED, findings=faults)
    stops = [each for each in outcome.report.unchecked if each.rule.startswith(("script/", "pytest/"))]
    stops = [each for each in stops if each.rule not in ("script/failed-comparison", "script/magic")]
    if any(call.raised for call in outcome.calls) or loud:
        return Verdict(Result.REFUSED, "the compiler or the launch refuses it" if loud else "the wrapper refuses it")
    if stops and (survey.references or not proved(outcome)):
        return Verdict(Result.REFUSED, "the test or its reference refuses it")
    return None if outcome.calls or not survey.wrappers else Verdict(Result.REFUSED, "the test skips it")


def _if_the_reference_strayed(survey: Survey, variation: Variation, comparisons: list[Judged]) -> Verdict | None:
    """A reference that ignores an option, or that is a table of constants, says nothing of the changed input."""
    assert survey.baseline is not None
    moved = not {each.expected for each in comparisons} <= {each.expected for each in survey.baseline.comparisons}
    due = {edit.moves_reference for edit in variation}
    if not survey.references or not (due == {False} if moved else True in due):
        return None
    if all(each.excess <= 1 for each in comparisons):
        return Verdict(Result.PASSED)
    return Verdict(Result.REFUSED, "it changes the reference too" if moved else "the reference does not follow it")


def _at_its_lines(comparison: Judged, variation: Variation) -> Judged:
    lines = comparison.lines
    for inserted in (edit.new_line for edit in variation if edit.new_line):
        lines = tuple(line - (line > inserted) for line in lines)
    return dataclasses.replace(comparison, lines=lines)


def _is_wrong(survey: Survey, variation: Variation, comparison: Judged) -> bool:
    """An error counts if rounding cannot account for it, and either the test's own tolerance or a glance rejects it."""
    had = max((each.excess for each in survey.judges if each.lines == comparison.lines), default=0)
    bar = _WORSE * had if had > 1 else _MARGIN
    if comparison.with_itself and any(edit.trigger == "option" for edit in variation):
        return False  # the option may have reached one side alone
    if comparison.nan:
        return comparison.excess > bar and not any(edit.leaves_domain for edit in variation)
    if any(edit.extreme for edit in variation) and not comparison.measured:
        return False
    if comparison.held is False and any(edit.trigger == "dtype" for edit in variation):
        return comparison.typed_excess > (bar if had > 1 else WEAK)
    noticed = comparison.held is False or (comparison.visible and (comparison.is_float or comparison.held is None))
    return comparison.excess > bar and noticed


def _outgrown(baseline: Outcome, outcome: Outcome, variation: Variation, findings: list[Finding], wrong: bool) -> str:
    """Names a tensor of the test's that is overrun, and that the test may have had to enlarge along with a size."""
    for finding in findings if any(edit.number for edit in variation) else ():
        key = finding.kernel, finding.details.get("tensor", "")
        before, after = baseline.passed.get(key), outcome.passed.get(key)
        if finding.kind == "out-of-bounds" and before and after and before.shape == after.shape:
            written = any(each.written for call in outcome.calls for each in call.tensors if each.name == after.name)
            if written or not wrong:
                return after.name
    return ""
