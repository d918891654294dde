"""Confirms a failure by checking its script in a new process, and writes that script down."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...checks.mismatch import EXPLAIN
from ...model.comparison import Comparison
from ...model.findings import Finding
from ...model.options import Settings
from ...runner.jobs import run_job
from ...runner.subject import Script
from ...session.plugins import Plugin
from ...session.session import Session
from ...util.files import shown, temporary_folder, write_atomically
from ..explain.results import largest_error
from .edits import in_words
from .results import Counterexample, Fuzzing
from .runs import few_configs
from .scripts import counterexample_text, pasteable
from .search import Failure

_KEPT_ELEMENTS = 1 << 22
_BY_CHANCE = ("autotune", "race", "missing-barrier", "pipeline", "promise")
_MAY_PASS = "It depends on timing, on tuning or on a promise to the compiler, so a GPU may pass it."
_TOO_LARGE = "It is too large to run here. The overflow is proved from the test's own size, as by `check --large`."


class _Worst(Plugin):
    """Keeps the failing comparison that is furthest off."""

    def __init__(self, session: Session) -> None:
        self._made: list[Comparison] = []

    def on_comparison(self, comparison: Comparison) -> None:
        self._made = [*self._made[-8:], comparison] if comparison.actual.size <= _KEPT_ELEMENTS else self._made

    def result(self) -> Comparison | None:
        return max((each for each in self._made if not each.passes), key=largest_error, default=None)


@dataclass
class Keeper:
    """Adds confirmed counterexamples to a result."""

    result: Fuzzing
    script: Script
    arguments: Sequence[str]
    settings: Settings
    output: Path | None

    def __call__(self, failure: Failure) -> bool:
        survey, verdict = failure.survey, failure.verdict
        parts = self.script, survey, failure.variation, verdict
        with temporary_folder() as folder:
            draft = folder / "counterexample.py"
            draft.write_text(checked := counterexample_text(*parts, folder), encoding="utf-8")
            arguments = () if survey.case.node else self.arguments
            job = run_job(draft, arguments, few_configs(self.settings), [_Worst], cancelled=threading.Event())
        asserted = any("AssertionError" in each.reason for each in job.report.unchecked) and verdict.wrong
        if job.report.exit_status() != 1 and not asserted:
            return False
        text = counterexample_text(*parts, self.output or Path.cwd())
        found = Counterexample(failure.trigger, in_words(failure.variation) or _hidden(failure), text)
        found.script, found.comparison = self.output and _written(self.output, text), job.results.get(_Worst)
        found.test = survey.case.node and pasteable(self.script.text, text)
        errors = (each for each in job.report.findings if each.severity == "error")
        lines = [*(each.lines[0] for each in verdict.wrong if each.lines), *survey.wrapper_lines, 1]
        found.findings = [self._moved(each, draft, checked, found, lines[0]) for each in errors]
        if any("larger-size" in each.rule for each in verdict.findings):
            found.remark = _TOO_LARGE
        elif not verdict.wrong and {each.kind for each in verdict.findings} & set(_BY_CHANCE):
            found.remark = _MAY_PASS
        self.result.counterexamples.append(found)
        self.result.report.findings += found.findings
        return True

    def _moved(self, finding: Finding, draft: Path, text: str, found: Counterexample, otherwise: int) -> Finding:
        """Points a finding at the subject's own lines. One at a line that the subject lacks gets `otherwise`."""
        theirs, ours = ([line.strip() for line in each.split("\n")] for each in (self.script.text, text))
        blocks = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
        lines = {a + i + 1: b + i + 1 for a, b, size in blocks for i in range(size)}
        file = shown(self.script.file)
        related = [
            dataclasses.replace(each, file=file, line=lines[each.line]) if Path(each.file).name == draft.name else each
            for each in finding.related
            if Path(each.file).name != draft.name or each.line in lines
        ]
        command = f"`tilescope explain {shown(found.script)}`" if found.script else EXPLAIN
        finding = dataclasses.replace(finding, related=related, advice=finding.advice.replace(EXPLAIN, command))
        if Path(finding.file).name == draft.name:
            finding.file, finding.line = file, lines.get(finding.line, otherwise)
            finding.code = theirs[finding.line - 1]
        return finding


def _hidden(failure: Failure) -> str:
    if not failure.verdict.wrong:
        return "the test's own input, with a fault that its comparisons cannot see"
    worst = max(failure.verdict.wrong, key=lambda each: each.excess)
    return (
        f"a sound tolerance: the test lets through an error of {worst.error:.2g}, "
        f"which is {worst.excess:,.0f} times what rounding accounts for"
    )


def _written(folder: Path, text: str) -> Path:
    """Takes the first number that is free, or whose file holds this very text. No file is overwritten."""
    paths = (folder / f"{number}.py" for number in itertools.count(1))
    path = next(each for each in paths if not each.exists() or (each.is_file() and each.read_bytes() == text.encode()))
    write_atomically(path, text)
    return path
