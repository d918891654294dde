"""Runs the variations of the cases in a fixed order, and shrinks those that fail."""

from __future__ import annotations

import dataclasses
import itertools
import math
import random
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from ...runner.pool import Pool
from ...toolchain.targets import Target
from ...util.progress import Progress
from .dtypes import dtype_edits
from .edits import Changes, Edit, Variation, compatible, in_words
from .layouts import layout_edits
from .options import option_edits
from .overflow import overflowing
from .relations import signature
from .results import Trial
from .runs import Outcome
from .sequences import sequence_edits
from .sizes import Size, affordable, size_edits, sizes_of
from .survey import Survey
from .values import value_edits
from .verdicts import Result, Verdict, hidden_errors, judge

_ROUND = 16  # variations between two looks at the results. It is the same on any number of cores
_COMBINED = 48  # variations of each test that make two or three edits at once
_LATER_CASE = 6  # the ranks that each further case of one test waits
_LATER_RANKS = 8  # such a case gets only the likeliest edits
_STEPS = 24  # in which a size is moved back


@dataclass(frozen=True)
class Failure:
    """Holds a variation that failed."""

    survey: Survey
    variation: Variation
    verdict: Verdict

    @property
    def trigger(self) -> str:
        """Names the rarest of its edits, since sizes are often changed only to make room."""
        order = ["sequence", "option", "layout", "dtype", "values", "size"]
        return min((edit.trigger for edit in self.variation), key=order.index, default="weak-test")

    @property
    def causes(self) -> set[Hashable]:
        """Failures that share one of these are taken for one fault."""
        kernels = {each.kernel for each in self.verdict.wrong[:1]} | {each.kernel for each in self.verdict.findings}
        lines = {(each.kind, each.file, each.code) for each in (*self.verdict.findings, *self.verdict.signs)}
        if not self.verdict.wrong and any("larger-size" in each.rule for each in self.verdict.findings):
            return {"int-overflow"}
        return {*lines, *((self.trigger, kernel) for kernel in kernels)}


class Search:
    """Holds the queue of variations. `keep` is given each new failure, and says whether it could be confirmed."""

    def __init__(self, pool: Pool, progress: Progress, until: float, keep: Callable[[Failure], bool]) -> None:
        self._pool, self._progress, self._until, self._keep = pool, progress, until, keep
        self.trials: list[Trial] = []
        self.queue: list[tuple[float, Survey, Variation]] = []
        self.pending: Failure | None = None  # the one that is being shrunk
        self._causes: set[Hashable] = set()
        self._spent: set[tuple[Survey, str]] = set()  # the knobs that have failed
        self._slow: dict[tuple[Survey, str], int] = {}  # for a size, a value that took too long
        self._sizes: dict[Survey, list[Size]] = {}
        self._grown: dict[Survey, dict[Size, Outcome]] = {}
        self._passed: dict[Survey, list[Edit]] = {}

    def add(self, survey: Survey, target: Target) -> None:
        earlier = sum(other.case.node == survey.case.node for other in self._sizes)
        sizes = self._sizes[survey] = sizes_of(survey)
        makers = (layout_edits, value_edits, dtype_edits, option_edits, sequence_edits)
        variations = itertools.chain(size_edits(survey, sizes, target), *(make(survey) for make in makers))
        texts = {survey.source.text}
        for variation in filter(compatible, variations):
            allowed = survey.references or not any(edit.needs_reference for edit in variation)
            if allowed and variation[0].rank <= (_LATER_RANKS if earlier else math.inf):
                text = survey.source.edited(change for edit in variation for change in edit.changes)
                if text not in texts:
                    texts.add(text)
                    self.queue.append((variation[0].rank * (1 + earlier) + _LATER_CASE * earlier, survey, variation))

    def judge_as_written(self, survey: Survey) -> None:
        verdict = hidden_errors(survey)
        self.trials.append(Trial("weak-test", f"{survey.case.name} as it is", verdict.result.value))
        if verdict.result is Result.FAILED:
            self._report(Failure(survey, (), verdict))

    def run(self, seed: int) -> None:
        self._drain(lambda rank: rank < 20)
        for survey, grown in self._grown.items():
            for edit, finding in overflowing(survey, grown):
                self._report(Failure(survey, (edit,), Verdict(Result.FAILED, findings=[finding])))
        firsts = {survey.case.node: survey for survey in reversed(self._passed)}.values()
        for survey in firsts:
            combined = enumerate(self._combinations(survey, random.Random(seed)))
            self.queue += [(20 + position / 2, survey, variation) for position, variation in combined]
        self._drain(lambda rank: True)

    def _drain(self, due: Callable[[float], bool]) -> None:
        self.queue.sort(key=lambda entry: entry[0])
        while self.queue and due(self.queue[0][0]) and time.monotonic() < self._until:
            batch = self.queue[:_ROUND]
            calls = [("run", survey.run(variation, self._patience(survey))) for _, survey, variation in batch]
            answers = {}
            for position, outcome in self._pool.map(calls, until=self._until):
                answers[position] = outcome
                self._progress.advance()
            self.queue[:_ROUND] = [entry for position, entry in enumerate(batch) if position not in answers]
            for position in sorted(answers):
                self._take(*batch[position][1:], answers[position])
            self.queue = [each for each in self.queue if all(self._is_open(each[1], edit) for edit in each[2])]

    def _is_open(self, survey: Survey, edit: Edit) -> bool:
        too_large = edit.number is not None and edit.number[1] >= self._slow.get((survey, edit.knob), math.inf)
        return (survey, edit.knob) not in self._spent and not too_large

    def _take(self, survey: Survey, variation: Variation, outcome: Outcome | None) -> None:
        if outcome is not None and _changes_nothing(survey, variation, outcome):
            self._spent |= {(survey, edit.knob) for edit in variation if edit.trigger != "dtype"}
            return
        verdict = judge(survey, variation, outcome)
        failure = Failure(survey, variation, verdict)
        if verdict.result is Result.FAILED and self._is_new(failure):
            if time.monotonic() < self._until + 10 and (doubt := self._doubt(failure)):
                verdict = Verdict(Result.REFUSED, doubt)
            else:
                self.pending = failure
                if not self._report(self._shrunk(failure)):
                    verdict = Verdict(Result.UNJUDGED, "as a script of its own, it does not fail")
                self.pending = None
        if outcome is not None and outcome.stopped and variation[0].number:
            key = survey, variation[0].knob
            self._slow[key] = min(variation[0].number[1], self._slow.get(key, 1 << 62))
        if verdict.result is Result.FAILED and len(variation) == 1:
            self._spent.add((survey, variation[0].knob))
        if verdict.result is Result.PASSED and len(variation) == 1 and outcome is not None:
            self._passed.setdefault(survey, []).append(variation[0])
            old, new = variation[0].number or (0, 0)
            for size in self._sizes[survey] if new >= 2 * old > 0 else ():
                if size.whole and size.edit(new).changes == variation[0].changes:
                    self._grown.setdefault(survey, {}).setdefault(size, outcome)
        self.trials.append(Trial(failure.trigger, in_words(variation), verdict.result.value, verdict.reason))

    def _report(self, failure: Failure) -> bool:
        """Says whether the failure stands, as a counterexample of its own or as one more sign of a known fault."""
        if self._is_new(failure):
            if not self._keep(failure):
                return False
            self._causes |= failure.causes
        return True

    def _is_new(self, failure: Failure) -> bool:
        """A kernel that is wrong on the test's own input is wrong on most others."""
        wrong = () if failure.verdict.findings else (("weak-test", each.kernel) for each in failure.verdict.wrong[:1])
        return self._causes.isdisjoint({*failure.causes, *wrong})

    def _patience(self, survey: Survey) -> float:
        return 4 + 8 * (survey.baseline.seconds if survey.baseline else 0)

    def _try(self, survey: Survey, variations: Sequence[Variation]) -> list[Verdict]:
        answers = dict(self._pool.map([("run", survey.run(each, self._patience(survey))) for each in variations]))
        return [judge(survey, each, answers[position]) for position, each in enumerate(variations)]

    def _doubt(self, failure: Failure) -> str:
        """Says why a failure may be of our own making, or gives an empty string."""
        survey, variation = failure.survey, failure.variation

        def instead(edit: Edit, changes: Changes) -> Variation:
            return tuple(dataclasses.replace(each, changes=changes) if each is edit else each for each in variation)

        controls = [instead(edit, edit.control) for edit in variation if edit.control]
        if any(each.result is not Result.PASSED for each in self._try(survey, controls)):
            return "it fails too with nothing changed but the way of calling"
        others = [instead(edit, changes) for edit in variation for changes in edit.alternatives]
        if any(each.result is Result.PASSED for each in self._try(survey, others)):
            return "the parameter takes another shape"
        return ""

    def _shrunk(self, failure: Failure) -> Failure:
        """Undoes each edit that the failure does not need, and moves each size back as far as it can."""

        def attempt(variation: Variation) -> bool:
            nonlocal failure
            if time.monotonic() > self._until + 10:
                return False
            [verdict] = self._try(failure.survey, [variation])
            if verdict.result is Result.FAILED:
                failure = self.pending = Failure(failure.survey, variation, verdict)
            return verdict.result is Result.FAILED

        for edit in reversed(failure.variation):
            if len(failure.variation) > 1:
                attempt(tuple(each for each in failure.variation if each is not edit))
        for position, edit in enumerate(failure.variation):
            if edit.number and edit.with_number:
                (good, bad), step = edit.number, 1
                for _ in range(_STEPS):  # outwards in steps that double, and then by halves
                    ahead = edit.number[0] + (step if bad > good else -step)
                    middle = ahead if abs(ahead - edit.number[0]) < abs(bad - edit.number[0]) else (good + bad) // 2
                    if middle in (good, bad):
                        break
                    edits = list(failure.variation)
                    edits[position], step = edit.with_number(middle), 2 * step
                    good, bad = (good, middle) if attempt(tuple(edits)) else (middle, bad)
        return failure

    def _combinations(self, survey: Survey, chance: random.Random) -> Iterator[Variation]:
        """Joins edits that passed alone. An option, a type or a layout meets each other sort before chance decides."""
        edits = [edit for edit in self._passed[survey] if (survey, edit.knob) not in self._spent]
        by_trigger = {
            trigger: [e for e in edits if e.trigger == trigger] for trigger in dict.fromkeys(e.trigger for e in edits)
        }
        larger = [e for e in by_trigger.get("size", []) if e.number and e.number[1] > e.number[0] and e.rank < 3]
        extreme = [e for e in by_trigger.get("values", []) if e.extreme and e.rank < 3]
        types = [e for e in by_trigger.get("dtype", []) if not e.needs_reference]
        flags = {e.knob: e for e in reversed(by_trigger.get("option", []))}.values()
        likely = [
            *itertools.product(types, extreme),
            *itertools.combinations(flags, 2),
            *itertools.product([*flags, *types[-1:]], larger),
        ]
        likely += itertools.combinations([e for e in larger if e.rank], 2)
        sorts = list(by_trigger.values())
        drawn = (
            tuple(chance.choice(chance.choice(sorts)) for _ in range(chance.choice((2, 2, 3))))
            for _ in range(4 * _COMBINED)
        )
        found = dict.fromkeys(filter(compatible, itertools.chain(likely[: 2 * _COMBINED // 3], drawn if sorts else ())))
        safe = (each for each in found if sum(bool(edit.control or edit.new_line) for edit in each) < 2)
        return itertools.islice((each for each in safe if affordable(survey, each)), _COMBINED)


def _changes_nothing(survey: Survey, variation: Variation, outcome: Outcome) -> bool:
    """Whether a literal was changed that never reaches the wrapper, such as one of the reference's."""
    assert survey.baseline is not None
    before, after = (([*map(signature, run.calls)], run.shapes, run.blocks) for run in (survey.baseline, outcome))
    return all(edit.trigger in ("size", "option", "dtype") for edit in variation) and before == after
