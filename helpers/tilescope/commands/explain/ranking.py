"""Turns the experiments into at most three suspect lines, each with what was measured."""

from __future__ import annotations

import linecache
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...model.findings import Finding, Related, Report
from ...model.source import Place
from ...util.files import shown
from .constants import SUSPECTS, Evidence, Noise, Threshold
from .def_use import addressing, other_ends
from .departures import Departure
from .mutants import REASONS, Family, Mutant, Source, patch
from .results import Suspect, amount, largest_error
from .runs import Control
from .search import Experiment, specificity


@dataclass
class Lead:
    """Holds one piece of evidence against a line."""

    score: float
    place: Place
    evidence: str
    fix: Mutant | None = None
    beside_a_fix: bool = False  # it is still shown once an edit passes


class Ranking:
    """Weighs the evidence of the experiments and of `check`."""

    def __init__(self, sources: Mapping[str, Source], control: Control, report: Report) -> None:
        self.sources, self.control, self.report = sources, control, report
        self.before = largest_error(control.comparison)
        self.departure: Departure | None = None
        self._assertions = {(shown(file), line) for file, line in control.assertions}
        self._has_many_elements = control.comparison is not None and control.comparison.actual.size >= Noise.ELEMENTS

    def leads(self, experiments: Sequence[Experiment]) -> list[Lead]:
        """Gives the best lead for each line, best first. Leads with equal scores keep their order."""
        found = [lead for experiment in experiments for lead in self._of_experiment(experiment)]
        found += [*self._of_roundings(experiments), *self._of_clues(), *self._of_departure()]
        if any(lead.fix and not lead.fix.drawback for lead in found):
            found = [lead for lead in found if lead.fix and not lead.fix.drawback]
        fixes = sorted((lead for lead in found if lead.fix), key=lambda lead: -lead.score)
        found += [*self._of_findings(fixes), *self._of_other_ends(fixes[:1])]
        found = [lead for lead in found if lead.fix or lead.beside_a_fix or not fixes]
        best: dict[tuple[str, int], Lead] = {}
        for lead in sorted(found, key=lambda lead: -lead.score):
            best.setdefault((shown(lead.place[0]), lead.place[1]), lead)
        return [lead for place, lead in best.items() if lead.score >= Evidence.LEAST and place not in self._assertions]

    def suspects(self, leads: Sequence[Lead]) -> list[Suspect]:
        return [
            Suspect(
                shown(lead.place[0]),
                lead.place[1],
                lead.evidence,
                patch(self.sources, lead.fix) if lead.fix else None,
                self._code(lead.place),
                lead.score == Evidence.PROVED,
                REASONS.get(lead.fix.family, "") if lead.fix else "",
            )
            for lead in leads[:SUSPECTS]
        ]

    def _code(self, place: Place) -> str:
        lines = (source.text.split("\n") for file, source in self.sources.items() if shown(file) == shown(place[0]))
        named = (
            each for finding in self.report.findings for each in list[Finding | Related]([finding, *finding.related])
        )
        known = [each.code for each in named if (each.file, each.line) == place] or [linecache.getline(*place).strip()]
        return next((text[place[1] - 1].strip() for text in lines), "".join(known[:1]))

    def _of_experiment(self, experiment: Experiment) -> Iterator[Lead]:
        mutant, score = experiment.mutant, experiment.score
        if score is None or experiment.rounding is not None or mutant.family == Family.BLOCKS:
            return
        falls = f"the largest error goes from {amount(self.before)} to {amount(score.error)}"
        gain = score.gain
        if experiment.fails_with:
            evidence = (
                f"with {mutant.words}, the comparison passes, but that edit fits this input only, so it is not "
                f"offered: it fails with {experiment.fails_with}"
            )
            yield Lead(Evidence.ONE_SHAPE + Evidence.ALSO_FITS * mutant.prior, mutant.place, evidence)
            return
        if mutant.family != Family.REACH and (score.passes or gain > Threshold.HELPS):
            weight = Evidence.FIX + mutant.prior if score.passes else Evidence.GAIN * gain
            outcome = (
                f"the comparison passes: {falls}"
                if score.passes
                else f"{gain:.0%} of the wrong digits come right, and {falls}"
            )
            fix, evidence = mutant if score.passes else None, f"with {mutant.words}, {outcome}"
            evidence += f"; but {mutant.drawback}" * bool(fix and mutant.drawback)
            yield from (Lead(weight, place, f"{evidence}; {remark}", fix) for place, remark in mutant.blames)
            yield Lead(weight, mutant.place, evidence, fix)
        if score.heals > Threshold.CLEAR and not score.passes and mutant.family != Family.REACH:
            evidence = f"with {mutant.words}, {score.heals:.0%} of the wrong elements come exactly right"
            yield Lead(
                Evidence.HEALS * score.heals,
                mutant.place,
                evidence + ", though others go wrong" * (score.spill > 0),
            )
        selective = specificity(score, self.control)
        if selective > Threshold.CLEAR:
            moves = f"{score.reach:.0%} of the wrong elements, and {score.spill:.0%} of the right ones"
            evidence = f"a change to this line moves {moves}"
            yield Lead(Evidence.MOVES * selective + Evidence.ALSO_FITS * score.own_fit, mutant.place, evidence)
        if min(score.own_fit, score.reach) > Threshold.CLEAR and self._has_many_elements:
            evidence = (
                f"with {mutant.words}, the result moves along the error: that direction holds {score.own_fit:.0%} of it"
            )
            yield Lead(
                Evidence.MOVES * score.own_fit * (1 - score.spill * self.control.contrast / 2),
                mutant.place,
                evidence,
            )

    def _of_roundings(self, experiments: Sequence[Experiment]) -> Iterator[Lead]:
        wide = next((each.score for each in experiments if each.rounding == frozenset()), None)
        for each in experiments:
            if (
                wide
                and each.rounding
                and each.score
                and (share := 1 - each.score.progress / wide.progress) > Threshold.CLEAR
            ):
                evidence = (
                    f"in float64 the largest error falls from {amount(self.before)} to {amount(wide.error)}, "
                    f"and with only this line left in its own types it is back at {amount(each.score.error)}"
                )
                yield Lead(Evidence.ROUNDING * wide.progress * min(share, 1.0), each.mutant.place, evidence)

    def _of_other_ends(self, fixes: Sequence[Lead]) -> Iterator[Lead]:
        for mutant in (lead.fix for lead in fixes if lead.fix and not lead.fix.blames):
            for place, remark in other_ends(self.sources, self.control.observations.calls, mutant):
                evidence = f"the edit at line {mutant.place[1]} makes the comparison pass, and {remark}"
                yield Lead(Evidence.OTHER_END, place, evidence, beside_a_fix=True)

    def _of_clues(self) -> Iterator[Lead]:
        for clue in self.control.observations.clues:
            yield from (Lead(clue.weight, place, f"{clue.sentence}; this line loads it") for place in clue.loads[:1])

    def _of_departure(self) -> Iterator[Lead]:
        for place, evidence in self.departure.lines if self.departure else ():
            yield Lead(Evidence.DEPARTS, place, evidence)

    def _of_findings(self, fixes: list[Lead]) -> Iterator[Lead]:
        """What `check` proved comes first. Only a fix in another kernel shows it to be a consequence."""
        for finding in (f for f in self.report.findings if f.kind != "mismatch"):
            own = [lead for lead in fixes if (shown(lead.place[0]), lead.place[1]) in finding.places]
            upstream = bool(fixes) and not own and all(self._in_another_kernel(lead.place, finding) for lead in fixes)
            if_error = Evidence.CONSEQUENCE if upstream else Evidence.PROVED
            score = if_error if finding.severity == "error" else Evidence.WARNING
            reports, best = f"`check` reports {finding.severity}[{finding.kind}]", next(iter(own), None)
            if (finding.file, finding.line) not in self._assertions:
                place, evidence = finding.places[0], f"{reports} here: {finding.message}"
                yield Lead(score, place, evidence, best.fix if best else None, finding.severity == "error")
                yield from self._of_address(finding, score)
            elif best:  # the assertion only met the fault, so the other lines of the finding answer for it
                yield Lead(
                    max(score, best.score), best.place, f"{best.evidence}; {reports}: {finding.message}", best.fix
                )
            else:
                for other in sorted(finding.related, key=lambda other: not self._is_in(finding.kernel, other)):
                    evidence = f"{reports}: {finding.message}; {other.note}"
                    yield Lead(min(score, Evidence.CONSEQUENCE), (other.file, other.line), evidence)

    def _of_address(self, finding: Finding, score: float) -> Iterator[Lead]:
        """An access that goes to the wrong place owes that to the line that computes its pointer."""
        for file, source in self.sources.items():
            if shown(file) == finding.file and finding.kind in ("out-of-bounds", "race"):
                evidence = f"`check` reports {finding.severity}[{finding.kind}] at line {finding.line}"
                for node in addressing(source, finding.line)[:1]:
                    yield Lead(score, (file, node.lineno), f"{evidence}, and this line computes the pointer there")

    def _is_in(self, kernel: str, line: Related) -> bool:
        functions = (source.function_at(line.line) for file, source in self.sources.items() if shown(file) == line.file)
        return any(function and function.name == kernel for function in functions)

    def _in_another_kernel(self, place: Place, finding: Finding) -> bool:
        function = self.sources[place[0]].function_at(place[1])
        kernels = {call.kernel for call in self.control.observations.calls}
        elsewhere = function is not None and function.name in kernels - {finding.kernel}
        return elsewhere or bool(finding.details.get("in_torch"))
