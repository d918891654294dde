"""Turns the experiments into at most three suspect lines, each with what was measured."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...model.findings import Finding, Report
from ...model.source import Place
from ...util.files import shown
from .constants import SUSPECTS, Evidence, Noise, Threshold
from .def_use import other_ends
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


class Ranking:
    """Weighs the evidence of the experiments and of `check`."""

    def __init__(self, sources: Mapping[str, Source], control: Control, report: Report) -> None:
        self.sources, self.control, self.report = sources, control, report
        self.before = largest_error(control.comparison)
        self._has_many_elements = control.comparison is not None and control.comparison.actual.size >= Noise.ELEMENTS

    def leads(self, experiments: Sequence[Experiment]) -> list[Lead]:
        """Gives the best lead for each line, best first. Leads with equal scores keep their order."""
        found = [lead for experiment in experiments for lead in self._of_experiment(experiment)]
        found += [*self._of_roundings(experiments), *self._of_unread()]
        fixes = sorted((lead for lead in found if lead.fix), key=lambda lead: -lead.score)
        found += [*self._of_findings(fixes), *self._of_other_ends(fixes[:1])]
        weakest = Evidence.LEAST_BESIDE_A_FIX if fixes else Evidence.LEAST
        best: dict[tuple[str, int], Lead] = {}
        for lead in sorted(found, key=lambda lead: -lead.score):
            best.setdefault((shown(lead.place[0]), lead.place[1]), lead)
        return [lead for lead in best.values() if lead.score >= weakest]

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
        known = [finding.code for finding in self.report.findings if (finding.file, finding.line) == place]
        return next((text[place[1] - 1].strip() for text in lines), "".join(known[:1]))

    def _of_experiment(self, experiment: Experiment) -> Iterator[Lead]:
        mutant, score = experiment.mutant, experiment.score
        if score is None or experiment.rounding is not None or mutant.family == Family.BLOCKS:
            return
        falls = f"the largest error goes from {amount(self.before)} to {amount(score.error)}"
        gain = score.gain
        if mutant.family != Family.REACH and (score.passes or gain > Threshold.HELPS):
            weight = Evidence.FIX + mutant.prior if score.passes else Evidence.GAIN * gain
            outcome = (
                f"the comparison passes: {falls}"
                if score.passes
                else f"{gain:.0%} of the wrong digits come right, and {falls}"
            )
            fix, evidence = mutant if score.passes else None, f"with {mutant.words}, {outcome}"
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
                yield Lead(Evidence.OTHER_END, place, evidence)

    def _of_unread(self) -> Iterator[Lead]:
        for unread in self.control.observations.unread:
            evidence = f"the kernels read only {unread.share:.0%} of `{unread.name}`, through this load"
            yield from (Lead(Evidence.UNREAD, place, evidence) for place in unread.loads[:1])

    def _of_findings(self, fixes: list[Lead]) -> Iterator[Lead]:
        """What `check` proved comes first. Only a fix in another kernel shows it to be a consequence."""
        for finding in (f for f in self.report.findings if f.kind != "mismatch"):
            own = [lead for lead in fixes if (shown(lead.place[0]), lead.place[1]) in finding.places]
            upstream = bool(fixes) and not own and all(self._in_another_kernel(lead.place, finding) for lead in fixes)
            if_error = Evidence.CONSEQUENCE if upstream else Evidence.PROVED
            score = if_error if finding.severity == "error" else Evidence.WARNING
            evidence = f"`check` reports {finding.severity}[{finding.kind}] here: {finding.message}"
            fix = max(own, key=lambda lead: lead.score).fix if own else None
            yield Lead(score, (finding.file, finding.line), evidence, fix)

    def _in_another_kernel(self, place: Place, finding: Finding) -> bool:
        function = self.sources[place[0]].function_at(place[1])
        kernels = {call.kernel for call in self.control.observations.calls}
        elsewhere = function is not None and function.name in kernels - {finding.kernel}
        return elsewhere or bool(finding.details.get("in_torch"))
