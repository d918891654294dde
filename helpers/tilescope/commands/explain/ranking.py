"""Turns the experiments into at most three suspect lines, each with what was measured."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...model.findings import Finding, Report
from ...model.source import Place
from ...util.files import shown
from .def_use import address_line, other_ends
from .mutants import Family, Mutant, Source, patch
from .results import Suspect, amount, largest_error
from .runs import Control
from .search import Experiment, specificity

_MOST = 3
_PROVED, _FIXED, _BESIDE_A_FIX, _WEAKEST = 10.0, 3.0, 1.0, 0.2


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
        self._has_many_elements = control.comparison is not None and control.comparison.actual.size >= 16

    def leads(self, experiments: Sequence[Experiment]) -> list[Lead]:
        """Gives the best lead for each line, best first."""
        found = [lead for experiment in experiments for lead in self._of_experiment(experiment)]
        found += [*self._of_roundings(experiments), *self._of_unread()]
        fixes = sorted((lead for lead in found if lead.fix), key=lambda lead: -lead.score)
        found += [*self._of_findings(fixes), *self._of_other_ends(fixes[:1])]
        weakest = _WEAKEST if not fixes else _BESIDE_A_FIX if fixes[0].score > _FIXED + 0.45 else 0.5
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
                lead.score > _PROVED - 1,
            )
            for lead in leads[:_MOST]
        ]

    def _code(self, place: Place) -> str:
        lines = (source.text.split("\n") for file, source in self.sources.items() if shown(file) == shown(place[0]))
        known = [finding.code for finding in self.report.findings if (finding.file, finding.line) == place]
        return next((text[place[1] - 1].strip() for text in lines), "".join(known[:1]))

    def _of_experiment(self, experiment: Experiment) -> Iterator[Lead]:
        mutant, score = experiment.mutant, experiment.score
        if score is None or experiment.rounding is not None:
            return
        falls = f"the largest error goes from {amount(self.before)} to {amount(score.error)}"
        if mutant.family == Family.BLOCKS:
            if score.passes:
                yield Lead(
                    0.45,
                    mutant.place,
                    f"with {mutant.words} the comparison passes, so the fault has to do with the edges of tiles",
                )
            return
        gain = score.gain
        if mutant.family != Family.REACH and (score.passes or gain > 0.12):
            weight = (
                _FIXED + mutant.prior - 0.02 * len(mutant.changes) if score.passes else 1.6 * gain + 0.4 * mutant.prior
            )
            outcome = (
                f"the comparison passes: {falls}"
                if score.passes
                else f"{gain:.0%} of the wrong digits come right, and {falls}"
            )
            fix, evidence = mutant if score.passes else None, f"with {mutant.words}, {outcome}"
            for rank, (place, remark) in enumerate(mutant.blames):
                if mutant.family == Family.LAYOUT and place[0] in self.sources:
                    scaled = place[0], address_line(self.sources[place[0]], place[1])
                    yield Lead(weight + 0.021 - 0.03 * rank, scaled, f"{evidence}; {remark}", fix)
                yield Lead(weight + 0.02 - 0.03 * rank, place, f"{evidence}; {remark}", fix)
            yield Lead(weight, mutant.place, evidence, fix)
        if score.heals > 0.3 and not score.passes and mutant.family != Family.REACH:
            evidence = f"with {mutant.words}, {score.heals:.0%} of the wrong elements come exactly right"
            yield Lead(
                1.2 * score.heals + 0.2 * mutant.prior,
                mutant.place,
                evidence + ", though others go wrong" * (score.spill > 0),
            )
        selective = specificity(score, self.control)
        if selective > 0.5:
            moves = f"{score.reach:.0%} of the wrong elements, and {score.spill:.0%} of the right ones"
            evidence = f"a change to this line moves {moves}"
            yield Lead(0.55 * selective + 0.25 * score.own_fit + 0.05 * mutant.prior, mutant.place, evidence)
        if score.own_fit > 0.25 and score.reach > 0.3 and self._has_many_elements:
            evidence = (
                f"with {mutant.words}, the result moves along the error: that direction holds {score.own_fit:.0%} of it"
            )
            yield Lead(
                0.9 * score.own_fit * (1 - 0.5 * score.spill * self.control.contrast),
                mutant.place,
                evidence,
            )

    def _of_roundings(self, experiments: Sequence[Experiment]) -> Iterator[Lead]:
        wide = next((each.score for each in experiments if each.rounding == frozenset()), None)
        for each in experiments:
            if wide and each.rounding and each.score and (share := 1 - each.score.progress / wide.progress) > 0.25:
                evidence = (
                    f"in float64 the largest error falls from {amount(self.before)} to {amount(wide.error)}, "
                    f"and with only this line left in its own types it is back at {amount(each.score.error)}"
                )
                yield Lead(
                    wide.progress * (1.8 * min(share, 1.0) + 0.1 * min(share, 3.0) / 3), each.mutant.place, evidence
                )

    def _of_other_ends(self, fixes: Sequence[Lead]) -> Iterator[Lead]:
        for mutant in (lead.fix for lead in fixes if lead.fix and not lead.fix.blames):
            for rank, (place, remark) in enumerate(other_ends(self.sources, self.control.observations.calls, mutant)):
                evidence = f"the edit at line {mutant.place[1]} makes the comparison pass, and {remark}"
                yield Lead(2.0 - 0.01 * rank, place, evidence)

    def _of_unread(self) -> Iterator[Lead]:
        for unread in self.control.observations.unread:
            evidence = f"the kernels read only {unread.share:.0%} of `{unread.name}`, through this load"
            yield from (Lead(0.3 + 0.2 * (1 - unread.share), place, evidence) for place in unread.loads[:1])

    def _of_findings(self, fixes: list[Lead]) -> Iterator[Lead]:
        """What `check` proved comes first. Only a fix in another kernel shows it to be a consequence."""
        for rank, finding in enumerate(f for f in self.report.findings if f.kind != "mismatch"):
            own = [lead for lead in fixes if (shown(lead.place[0]), lead.place[1]) in finding.places]
            upstream = bool(fixes) and not own and all(self._in_another_kernel(lead.place, finding) for lead in fixes)
            score = (_PROVED if not upstream else _FIXED - 0.1) if finding.severity == "error" else 1.2
            evidence = f"`check` reports {finding.severity}[{finding.kind}] here: {finding.message}"
            fix = max(own, key=lambda lead: lead.score).fix if own else None
            yield Lead(score - 0.01 * rank, (finding.file, finding.line), evidence, fix)

    def _in_another_kernel(self, place: Place, finding: Finding) -> bool:
        function = self.sources[place[0]].function_at(place[1])
        kernels = {call.kernel for call in self.control.observations.calls}
        elsewhere = function is not None and function.name in kernels - {finding.kernel}
        return elsewhere or bool(finding.details.get("in_torch"))
