"""Decides which experiment to run next, from what the earlier ones showed."""

from __future__ import annotations

import functools
import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...model.source import Place
from ...runner.pool import Pool
from ...util.numerics import distance
from .budget import Budget
from .catalogue import Catalogue
from .constants import PROBE, Prior, Priority, Rounds, Seconds, Threshold
from .def_use import names_changed
from .fitness import Score
from .mutants import Family, Mutant, Source, texts
from .runs import Control, Run, Vetted, run_all
from .vetting import Vetting


@dataclass(eq=False)
class Experiment:
    """Pairs a mutant that was run with its score."""

    mutant: Mutant
    score: Score | None
    rounding: frozenset[Place] | None = None  # as in a Run
    vetted: Vetted | None = None  # once it has been tried on other shapes

    @property
    def fails_with(self) -> str:
        """Names a shape on which it fails, though it passes on the script's own."""
        return self.vetted.fails_with if self.vetted else ""

    @property
    def may_mend(self) -> bool:
        """Says whether it is more than a probe, or a way around the fault."""
        return self.rounding is None and self.mutant.family not in (Family.BLOCKS, Family.REACH)


class Search:
    """Runs mutants in rounds, the most promising first, until it has a fix or the budget is spent."""

    def __init__(
        self,
        pool: Pool,
        sources: Mapping[str, Source],
        control: Control,
        budget: Budget,
        vetting: Vetting,
        focus: Mapping[Place, float],
        proved: set[str],
    ) -> None:
        """`focus` has a factor on the priority of some lines, and `proved` the kinds of error that `check` found."""
        self.pool, self.sources, self.control, self.budget = pool, sources, control, budget
        self._vetting, self._focus, self._proved = vetting, focus, proved
        self.done: list[Experiment] = []
        self._catalogue = Catalogue(sources, control)
        self._mutants = self._catalogue.mutants()
        self._waiting = dict.fromkeys(self._mutants, 1.0)  # each with a factor on its priority
        self._by_line: dict[Place, list[Experiment]] = defaultdict(list)
        self._bases: list[Mutant] = []
        self._names_in_fixes: set[str] = set()
        self._rounding_like = _looks_like_rounding(control) and proved <= {"numeric"}
        self._affordable = max(int(budget.seconds / (control.seconds + Seconds.PER_EXPERIMENT)), 8)  # experiments
        self._opening = self._affordable // Rounds.OPENING_PARTS

    def run(self) -> None:
        self._launches = dict(run_all(self.pool, [Run()]))[0].launches
        neutral = [
            mutant for mutant in self._mutants if mutant.family in (Family.LAYOUT, Family.ALIASING, Family.BLOCKS)
        ]
        neutral = [mutant for mutant in neutral if mutant.family != Family.BLOCKS or not self._proved]
        self._try(sorted(neutral, key=lambda mutant: -mutant.prior)[: self._opening])
        if self._proved:  # a fix is likely to be where the findings are, and then there is no need to probe
            self._next_round()
            self._next_round()
        if self._rounding_like or not self._proved:
            self._in_float64()
        if not (self._proved and self.fixes):
            probes = [mutant for mutant in self._waiting if mutant.family == Family.REACH]
            self._try(sorted(probes, key=lambda mutant: -self._focus.get(mutant.place, 1.0))[: self._opening])
        rounds_since = 0  # a fix was found
        while self._waiting and self.budget.used < 1:
            self._vet_the_best()
            if not self.fixes:
                self._build_on_the_best()
            elif (rounds_since := rounds_since + 1) > Rounds.AFTER_A_FIX + Rounds.IN_DOUBT * self._doubt():
                break
            self._next_round()

    def untried(self) -> Counter[Family]:
        """Counts the mutants that are still waiting, less the probes."""
        return Counter(mutant.family for mutant in self._waiting if mutant.family != Family.REACH)

    def vet(self, mutant: Mutant) -> bool:
        """Says whether an edit that passes does so on other shapes too."""
        experiment = next(each for each in self.done if each.mutant == mutant)
        experiment.vetted = experiment.vetted or self._vetting.of(texts(self.sources, mutant))
        return not experiment.fails_with

    def _vet_the_best(self) -> None:
        while self.fixes and self.budget.used < 1:
            if self.vet(max((each.mutant for each in self.fixes), key=lambda m: (not m.drawback, m.prior))):
                return

    def _next_round(self) -> None:
        weights = {place: self._weight(experiments) for place, experiments in self._by_line.items()}
        size = min(Rounds.SIZE, max(self._affordable // 16, 2))
        waiting = (
            mutant for mutant in self._waiting if mutant.family not in (Family.REACH, Family.BLOCKS) or not self._proved
        )
        if chosen := heapq.nlargest(size, waiting, key=lambda mutant: self._priority(mutant, weights)):
            self._try(chosen)
        else:
            self._waiting.clear()

    def _doubt(self) -> float:
        return max(Prior.LIKELY - max(each.mutant.prior for each in self.fixes), 0)

    @property
    def fixes(self) -> list[Experiment]:
        return [
            each for each in self.done if each.score and each.score.passes and each.may_mend and not each.fails_with
        ]

    def _try(self, mutants: Sequence[Mutant], roundings: Sequence[frozenset[Place]] | None = None) -> list[Experiment]:
        experiments = [
            Experiment(mutant, None, roundings[i] if roundings else None) for i, mutant in enumerate(mutants)
        ]
        runs = [Run(texts(self.sources, each.mutant), each.rounding) for each in experiments]
        start = len(self.done)
        for i, result in run_all(self.pool, runs):
            experiment = experiments[i]
            self.budget.spent += result.seconds
            experiment.score = result.score
            if (
                experiment.mutant.family == Family.HOST
                and result.launches == self._launches
                and self._only_tiles(experiment.mutant)
            ):
                experiment.mutant = replace(experiment.mutant, family=Family.BLOCKS)
            self.done.append(experiment)
            self.pool.news = f"{len(self.done):,} experiments" + (", and a fix" if self.fixes else "")
        self.done[start:] = experiments
        for mutant, experiment in zip(mutants, experiments):
            self._waiting.pop(mutant, None)
            self._learn(experiment)
        return experiments

    def _only_tiles(self, mutant: Mutant) -> bool:
        """Says whether a host mutant that left every run-time argument alone is about a block's size."""
        return any(
            other.family == Family.BLOCKS and other.changes[0].start <= mutant.changes[0].start < other.changes[0].stop
            for other in self._mutants
            if other.place[0] == mutant.place[0]
        )

    def _learn(self, experiment: Experiment) -> None:
        mutant, score = experiment.mutant, experiment.score
        if experiment.rounding is None and mutant.family != Family.BLOCKS:
            self._by_line[mutant.place].append(experiment)
        if experiment in self.fixes[:3]:  # the same slip may be mended better where these names are used elsewhere
            names = set().union(*names_changed(self.sources, mutant)) - self._names_in_fixes
            self._names_in_fixes |= names
            for other in self._waiting if names else ():
                gone, new = names_changed(self.sources, other)
                self._waiting[other] *= 1 + Priority.PROMISING * len((gone | new) & names) / len(gone | new | names)
        if (
            score
            and mutant.family == Family.REACH
            and score.fit > Threshold.NEARLY_ALL
            and score.reach > Threshold.CLEAR
        ):
            factor = 1 + (PROBE - 1) * score.multiple
            tried = {each.mutant for each in self.done}
            fresh = (each for each in self._catalogue.rescaled(mutant, factor) if each not in tried)
            self._waiting |= dict.fromkeys(fresh, Priority.PROMISING)

    def _weight(self, experiments: list[Experiment]) -> float:
        """Says how much a line deserves more experiments."""
        scores = [each.score for each in experiments if each.score is not None]
        signs = (max(s.mends, s.heals, s.own_fit * s.reach, specificity(s, self.control)) for s in scores)
        return (1 + max(signs, default=0)) / (1 + len(experiments) / Priority.HALVED_AFTER)

    def _priority(self, mutant: Mutant, weights: Mapping[Place, float]) -> float:
        precision = Priority.PRECISION_IF_ROUNDING if self._rounding_like else Priority.PRECISION_OTHERWISE
        suits = precision if mutant.family == Family.PRECISION else 1.0
        return (
            mutant.prior
            * suits
            * self._waiting[mutant]
            * weights.get(mutant.place, 1.0)
            * self._focus.get(mutant.place, 1.0)
        )

    def _build_on_the_best(self) -> None:
        """Combines the best mutant with the others, since a fault may take two. Those that helped alone go first."""
        gains = {
            each.mutant: each.score.gain for each in self.done if each.score and each.may_mend and not each.fails_with
        }
        base = max(gains, key=lambda mutant: (round(gains[mutant], 2), mutant.prior), default=None)
        due = self.budget.spent > min(self.budget.seconds / 5, Seconds.PER_PAIRING) * (len(self._bases) + 1)
        if base is None or base in self._bases or gains[base] < Threshold.CLEAR or not due:
            return
        self._bases.append(base)
        for other in self._mutants:
            if other.family not in (Family.BLOCKS, Family.REACH) and (both := base.plus(other)):
                self._waiting[both] = Priority.PROMISING if gains.get(other, 0) > Threshold.SOME else Priority.PAIR

    def _in_float64(self) -> None:
        """Removes all rounding, in kernels and in the buffers between them, and puts it back a line at a time."""
        lines = self.control.observations.float_lines
        if not lines:
            return
        on_host = [e for e in self._mutants if e.family == Family.PRECISION and "torch.float32" in e.words]
        buffers = [
            e.mutant
            for e in (self._try(on_host[: self._opening]) if self._rounding_like else ())
            if e.score and e.score.progress > -Threshold.SOME
        ]
        wide = Mutant((), lines[0], Family.PRECISION, Prior.COMMON, "every kernel computing in float64")

        def together(mutants: Sequence[Mutant]) -> Mutant:
            joined = functools.reduce(lambda a, b: a.plus(b) or a, mutants, wide)
            return replace(joined, words=wide.words + ", and buffers in float32" * bool(mutants))

        (whole,) = self._try([together(buffers)], [frozenset()])
        if whole.score and whole.score.progress > Threshold.CLEAR:
            back = [(line, buffers) for line in lines[: self._opening]] + [
                (b.place, [o for o in buffers if o is not b]) for b in buffers
            ]
            mutants = [
                replace(together(rest), place=line, words="only this line's rounding kept") for line, rest in back
            ]
            self._try(mutants, [frozenset([line]) for line, _ in back])


def specificity(score: Score, control: Control) -> float:
    """Gives 1 if just the wrong elements moved. It says nothing where nearly all are wrong."""
    return max(score.reach - score.spill, 0.0) * control.contrast


def _looks_like_rounding(control: Control) -> bool:
    """Says whether the error is small beside the values, or is an overflow."""
    assert control.comparison is not None
    error, expected = distance(control.comparison.actual, control.comparison.expected), control.comparison.expected
    return not np.isfinite(error).all() or bool(
        error.max() < Threshold.ROUNDING * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    )
