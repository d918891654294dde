"""Checks the script, experiments on it, and names the suspects."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Sequence

from ...model.comparison import Comparison
from ...model.findings import Report, Unchecked
from ...model.options import Limits, Settings
from ...render.text import counted
from ...runner.pool import Pool
from ...runner.subject import ScriptLike, read_script
from ...runner.worker import OutOfTime
from ...toolchain import releases
from ...util.errors import TilescopeError
from ...util.files import shown
from ...util.progress import Progress
from .budget import Budget
from .constants import CLUES, SUSPECTS, Rounds, Seconds, Threshold
from .departures import Departure
from .fitness import Score
from .focus import focus
from .mutants import Family, Mutant, Source, texts
from .observations import Observations
from .other_shapes import OtherShapes
from .ranking import Lead, Ranking
from .results import Explanation, Question, Try, amount, largest_error
from .runs import Control, Run, run_all
from .search import Experiment, Search
from .vetting import Vetting


def explain(
    script: ScriptLike,
    arguments: Sequence[str] = (),
    *,
    triton: str | None = None,
    arch: str | None = None,
    timeout: float | None = None,
    limits: Limits | None = None,
) -> Explanation:
    """Finds the lines behind a failing comparison, in some hundreds of runs. A `timeout` gives the best so far."""
    if timeout is not None and not 0 < timeout < math.inf:
        raise TilescopeError(f"the timeout must be a positive number of seconds, not {timeout}")
    started = time.monotonic()
    deadline = None if timeout is None else started + timeout
    script = read_script(script)
    triton, arch = script.target(triton, arch)
    settings = Settings(triton, arch, limits=limits or Limits())
    releases.location(triton)
    with (
        Progress(f"Explaining {script.name}") as progress,
        Pool(f"{__package__}.worker:ExperimentWorker", script, list(arguments), settings, progress=progress) as pool,
    ):
        pool.deadline, reason = deadline, "the script's process died"
        try:
            answers = dict(pool.map([("check",), ("control",)]))
            checked, control = answers[0], answers[1]
        except OutOfTime:
            checked, reason = None, "the time ran out before the script had run once"
        if checked is None or checked.report is None:
            blank = Report(triton, arch, unchecked=[Unchecked("", reason, rule="run/unfinished")])
            return Explanation(blank, "No experiment could be run.", finished=False)
        control = control or Control(Observations(), None, fails=False)
        result = Explanation(checked.report, "", comparison=control.comparison, output=checked.output)
        result.fails = control.fails
        sources = {file: Source(text, file) for file, text in control.observations.texts.items()}
        ranking, experiments = Ranking(sources, control, checked.report), list[Experiment]()
        proved = {f.kind for f in checked.report.findings if f.severity == "error"} - {"mismatch"}
        calls, clues = control.observations.calls, control.observations.clues
        result.clues = [clue.sentence for clue in clues[:CLUES]] if control.fails else []
        leads = ranking.leads([]) if control.fails or (proved and control.comparison is None) else []
        if control.fails and control.repeatable:
            until = max(started + Seconds.LAST_ROUND, time.monotonic() + Seconds.AFTER_A_SLOW_START)
            short = max(pool.size * Seconds.WITH_PROOF, Rounds.LEAST_WITH_PROOF * control.seconds)
            budget = Budget(min(pool.size * Seconds.PER_CORE, short if proved else math.inf), until)
            if timeout is not None:  # the last tenth is for confirming a patch
                budget = Budget(pool.size * timeout, started + 0.9 * timeout)
            vetting = Vetting(pool, OtherShapes(script, arguments, calls), budget)
            search = Search(pool, sources, control, budget, vetting, focus(sources, checked.report, clues), proved)
            experiments = search.done
            try:
                if any(call.generated for call in calls):
                    ranking.departure = dict(pool.map([("departure",)], after="control"))[0]
                if not all(call.generated for call in calls):
                    search.run()
                leads = _confirmed(pool, ranking, search, result)
            except (OutOfTime, KeyboardInterrupt):
                leads, result.finished = ranking.leads(experiments), False
            if not any(lead.fix for lead in leads):
                result.untried = {family.value: count for family, count in search.untried().most_common()}
    result.suspects, result.questions = ranking.suspects(leads), _questions(experiments, result.untried)
    offered = next((lead.fix for lead in leads[:SUSPECTS] if lead.fix), None)
    fix = next((each for each in experiments if each.mutant == offered), None)
    result.summary = _summary(result, control, len(experiments), fix, ranking.departure)
    if result.untried:
        longer = math.ceil(max(timeout or 0, time.monotonic() - started) * 3 / 30) * 30
        left = counted(sum(result.untried.values()), "edit")
        result.summary += f" The search stopped with {left} untried; `--timeout {longer}` gives it more time."
    return result


def _confirmed(pool: Pool, ranking: Ranking, search: Search, result: Explanation) -> list[Lead]:
    """Ranks the leads, keeping a patch only if it passes on other shapes, and under every check with no new error."""
    tolerated, confirmed = result.report.kinds - {"mismatch"}, dict[Mutant, Comparison | None]()
    while True:
        leads = ranking.leads(search.done)
        fixes = list(dict.fromkeys(lead.fix for lead in leads[:SUSPECTS] if lead.fix))
        if not (fresh := [fix for fix in fixes if fix not in confirmed]):
            result.mended = confirmed[fixes[0]] if fixes else None
            return leads
        fresh = [fix for fix in fresh if search.vet(fix)]
        for i, run in run_all(pool, [Run(texts(search.sources, fix), checked=True) for fix in fresh]):
            errors = {f.kind for f in run.report.findings if f.severity == "error"} if run.report else set()
            if run.score and run.score.passes and errors <= tolerated:
                confirmed[fresh[i]] = run.comparison
            else:
                search.done[:] = [each for each in search.done if each.mutant != fresh[i]]


def _questions(experiments: Sequence[Experiment], untried: Collection[str]) -> list[Question]:
    questions = []
    for family in (family for family in Family if family != Family.REACH):
        ran = [
            (each.score, each.mutant)
            for each in experiments
            if each.mutant.family == family and each.score and not each.rounding
        ]
        ran.sort(key=lambda pair: (pair[0].passes, round(pair[0].progress, 2), pair[1].prior), reverse=True)
        tries = [
            Try(
                mutant.words + (f", at {shown(mutant.place[0])}:{mutant.place[1]}" if mutant.changes else ""),
                score.error,
                score.passes,
            )
            for score, mutant in ran
        ]
        if ran:
            holds = any(
                e.mutant.family == family and e.score and e.score.passes and not e.fails_with for e in experiments
            )
            questions.append(Question(family.value, _answer(ran[0][0], holds, family.value in untried), tries))
    return questions


def _answer(best: Score, holds: bool, some_untried: bool) -> str:
    if best.passes:
        return "Yes: the comparison passes." if holds else "Perhaps: an edit passes, but only on this shape."
    if best.progress > Threshold.HELPS:
        return "In part: the error falls."
    return "No try helps so far." if some_untried else "No try helps."


def _summary(
    result: Explanation, control: Control, experiments: int, fix: Experiment | None, departure: Departure | None
) -> str:
    comparison = control.comparison
    if comparison is None:
        stopped = (
            "The script does not get as far as comparing"
            if result.report.exit_status()
            else "The script does not compare"
        )
        remedy = "`torch.testing.assert_close(result, reference)` will do"
        return f"{stopped} a kernel's result with a reference, so no experiment could be run. {remedy}."
    at = f"The comparison at {shown(comparison.place[0])}:{comparison.place[1]}"
    if not control.fails:
        return (
            f"{at} passes, with a largest error of {amount(largest_error(comparison))}, so there is nothing to explain."
        )
    error = largest_error(comparison)
    wrong = f"{at} has a NaN on one side only" if math.isnan(error) else f"{at} is off by up to {amount(error)}"
    if not control.repeatable:
        return f"{wrong}, but its values change from run to run, so experiments cannot be judged. Seed its inputs."
    ran = counted(experiments, "experiment") + (" (cut short)" if not result.finished else "")
    if fix is not None:
        held = fix.vetted.held if fix.vetted else 0
        shapes = f", here and on {counted(held, 'other shape')}" if held else ", but no other shape could be tried"
        return f"{wrong}. Among {ran}, an edit makes it pass{shapes}. That is no proof, so read it before you take it."
    calls = control.observations.calls
    if departure is not None:
        wrong += f". {departure.sentence}"
    elif calls and all(call.generated for call in calls) and result.finished:
        wrong += ". No generated kernel was seen to depart from eager, so look at the reference and its tolerance"
    if calls and all(call.generated for call in calls):
        return f"{wrong}."
    if result.suspects:
        return f"{wrong}. None of {ran} gives a fix. These lines have the most evidence against them."
    return f"{wrong}. Nothing stands out in {ran}."
