"""Checks and compares the configs that an autotuner would time, and then undoes what they wrote."""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol

from triton import OutOfResources

from ..checks import autotune
from ..checks.launch import of_resources
from ..differential.effects import Effects
from ..machine.execution import Execution
from ..machine.memory import Memory
from ..mockgpu.triton.autotuning import Candidate
from ..model.diagnostics import Diagnostic
from ..model.findings import Finding, Unchecked
from ..model.launch import Launch
from ..model.options import Settings
from ..sanitizer.shadow.memory import UNKNOWN, WRITTEN, Shadow, Shadows
from ..toolchain.compiler import Compiled, assembled_if_in_doubt, compile
from ..toolchain.workers import side_by_side
from ..util.errors import Unsupported, cause_of
from ..util.lock import DEVICE_LOCK
from ..util.patching import Patches
from ..util.tensors import unobserved
from .config_order import most_different_first
from .context import in_place
from .verdict import Verdict

# Triton's tuner catches these, and only if nothing wraps them. It wraps a static assertion in a called function.
_PASSED_OVER = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")


class Host(Protocol):
    """Lists what autotuning needs of a session."""

    settings: Settings
    shadows: Shadows
    verdict: Verdict

    def check(self, launch: Launch, memory: Memory) -> Compiled | None: ...

    def memory(self) -> Memory: ...


class _DoesNotFit(Exception):
    """A config that the real autotuner would pass over."""


class Autotuning:
    """Chooses a tuner's config in place of timing, and checks the others against it."""

    def __init__(self, host: Host) -> None:
        self.host, self.all_configs = host, host.settings.all_configs
        self.divert: Callable[[Launch], Any] | None = None  # takes the launches while a config is tried
        self._answers: weakref.WeakKeyDictionary[Candidate, Effects] = weakref.WeakKeyDictionary()
        self._suspected: list[tuple[Any, Shadow]] = []  # storages that a losing config has left suspect values in
        self._kernel = ""  # the name of the one that is being tuned
        self._verdict: Verdict | None = None
        self._done: set[Hashable] = set()  # what has been checked or counted for that verdict

    @contextlib.contextmanager
    def tuning(self) -> Iterator[None]:
        """Any config may win on a GPU. So a NaN that one of them leaves is followed as if the winner had left it."""
        try:
            yield
            with DEVICE_LOCK, unobserved():
                for storage, theirs in self._suspected:
                    _add_suspicions(self.host.shadows, storage, theirs)
        finally:
            self._suspected.clear()

    def is_due(self, tuner: Any, call: Hashable) -> bool:
        return self.divert is None and (self._is_new((tuner, call)) or self.all_configs)

    def _is_new(self, key: Hashable) -> bool:
        """Each test and each cell has a verdict of its own, which must not lean on an earlier one."""
        if self._verdict is not self.host.verdict:
            self._verdict, self._done = self.host.verdict, set()
        known = key in self._done
        self._done.add(key)
        return not known

    def choose(self, tuner: Any, candidates: Sequence[Candidate]) -> Candidate | None:
        budget = len(candidates) if self.all_configs else self.host.settings.limits.max_configs
        with DEVICE_LOCK:
            ranked = [candidates[i] for i in most_different_first([each.settings for each in candidates])]
            self._compile(ranked[:budget])
            winner = next((each for each in candidates if self._fits(each, None)), None)
            if winner is None:
                return None
            rivals = [each for each in ranked if candidates.index(each) > candidates.index(winner)]
            for rival in rivals[: budget - 1]:
                self._fits(rival, winner)
            if left := rivals[budget - 1 :]:
                report = self.host.verdict.report
                report.unchecked_configs += sum(self._is_new((tuner, each.label)) for each in left)
                reason = "it has more autotune configs than --max-configs, so only those that differ most were run"
                self.host.verdict.skip(Unchecked(self._kernel, reason, rule="autotune/too-many-configs"))
            return winner

    def _compile(self, candidates: Sequence[Candidate]) -> None:
        """Fills the compile cache for these configs, on all cores."""
        launches: list[Launch] = []

        def keep(launch: Launch, memory: Memory) -> None:
            # A config's hook changes a descriptor's block shape in place.
            own = {name: copy.copy(value) for name, value in launch.args.items() if hasattr(value, "block_shape")}
            launches.append(launch.replace(**own))

        for candidate in candidates if len(candidates) > 1 else ():
            with self._undone(keep):
                (candidate.timed or candidate.final)()
        with unobserved():
            side_by_side(self._compiled, launches)

    def _compiled(self, launch: Launch) -> Compiled:
        report, limits = self.host.verdict.report, self.host.settings.limits
        compiled = compile(launch, report.triton, report.arch, until="ptx", limits=limits)
        return assembled_if_in_doubt(launch, compiled, limits)

    def _fits(self, candidate: Candidate, winner: Candidate | None) -> bool:
        """Tries a config. With no `winner` yet it wins if it fits, and is checked when it is launched."""
        try:
            launches = self._prepared(candidate.timed or candidate.final)
        except _DoesNotFit:
            return False
        faulty = winner is not None and self._has_errors(candidate)
        if launches and not faulty:
            self._compare(candidate, winner, launches[-1][0], any(updates for _, updates in launches))
        return True

    def _compare(self, candidate: Candidate, winner: Candidate | None, launch: Launch, updates: bool) -> None:
        verdict, timed = self.host.verdict, candidate.timed if updates else None
        if timed is None and self.host.settings.limits.max_configs == 1 and not self.all_configs:
            return
        try:
            answer = self._answers[candidate] = self._effects(candidate.final)
        except Unsupported:
            return  # the checked launch says why
        if winner is not None and winner in self._answers:
            labels = winner.label, candidate.label
            verdict.admit(autotune.disagreeing(launch, labels, self._answers[winner], answer))
        try:
            if timed is not None:
                repeated = self._effects(timed, candidate.final)
                verdict.admit(autotune.repeating(launch, candidate.label, answer, repeated))
        except Unsupported as error:
            reason = f"when it is run again, as the autotuner does: {error}"
            verdict.skip(Unchecked(launch.name, reason, rule="autotune/second-run", cause=cause_of(error)))

    def _execution(self, launch: Launch, memory: Memory) -> Execution | None:
        compiled = self._compiled(launch)
        if any(isinstance(refusal.error, OutOfResources) for refusal in of_resources(compiled)):
            raise _DoesNotFit
        if compiled.failure is None:
            return in_place(launch, compiled, memory, self.host.shadows, self.host.settings.limits)
        if any(name in _PASSED_OVER for link in compiled.failure.chain[:1] for _, name in link["types"]):
            raise _DoesNotFit
        return None

    def _prepared(self, step: Callable[[], Any]) -> list[tuple[Launch, bool]]:
        """Runs the hooks and compiles, but executes nothing. Gives each launch, and whether it reads what it writes."""
        found = []

        def prepare(launch: Launch, memory: Memory) -> None:
            self._kernel = launch.name
            with contextlib.suppress(Unsupported):
                if execution := self._execution(launch, memory):
                    found.append((launch, _reads_what_it_writes(execution)))

        with self._undone(prepare):
            step()
        return found

    def _effects(self, *steps: Callable[[], Any]) -> Effects:
        effects, errors = Effects(), []

        def execute(launch: Launch, memory: Memory) -> None:
            try:
                if execution := self._execution(launch, memory):
                    effects.run(execution)
            except Exception as error:  # it is no business of the script's hooks
                errors.append(error)
                if not isinstance(error, Unsupported):
                    reason = f"the autotune check itself failed: {error!r}"
                    self.host.verdict.skip(Unchecked(launch.name, reason, rule="autotune/crash", cause=repr(error)))

        with self._undone(execute):
            for step in steps:
                step()
            effects.keep()
        if errors:
            raise Unsupported(str(errors[0]), cause_of(errors[0]))
        return effects

    def _has_errors(self, candidate: Candidate) -> bool:
        """Takes it through every check. Its findings stay, and name the config."""
        shadows, report = self.host.shadows, self.host.verdict.report
        start, found, suspected = len(report.launches), len(report.findings), set(shadows.suspicions)
        with contextlib.ExitStack() as restore:

            def check(launch: Launch, memory: Memory) -> None:
                restore.enter_context(self._shadows_kept(launch))
                self.host.check(launch, memory)

            try:
                with self._undone(check):
                    candidate.final()
            finally:
                diagnostics = [
                    suspicion.diagnostic for code, suspicion in shadows.suspicions.items() if code not in suspected
                ]
                for news in list[Finding | Diagnostic]([*report.findings[found:], *diagnostics]):
                    news.example = "; ".join(filter(None, [news.example, f"with the config {candidate.label}"]))
                    news.details["config"] = candidate.label
                for entry in report.launches[start:]:
                    entry["trial"] = True
        errors = {finding.kind for finding in report.findings if finding.severity == "error"}
        return any(errors & set(entry["kinds"]) for entry in report.launches[start:])

    @contextlib.contextmanager
    def _shadows_kept(self, launch: Launch) -> Iterator[None]:
        shadows = self.host.shadows
        storages = {tensor.untyped_storage() for tensor in launch.tensors().values()}
        before = [(storage, shadows.shadow(storage)) for storage in storages]
        for storage, shadow in before:
            if shadow is not None:
                shadows.by_storage[storage] = shadow.copy()
        unread, shadows.unread = shadows.unread, set()
        try:
            yield
        finally:
            left = [(storage, shadows.shadow(storage)) for storage in storages]
            self._suspected += [(storage, shadow) for storage, shadow in left if shadow in shadows.unread and shadow]
            shadows.unread = unread
            for storage, shadow in before:
                shadows.forget(storage) if shadow is None else shadows.by_storage.__setitem__(storage, shadow)

    @contextlib.contextmanager
    def _undone(self, take: Callable[[Launch, Memory], None]) -> Iterator[None]:
        with Patches() as patches:

            def divert(launch: Launch) -> None:
                memory = self.host.memory()
                memory.remember()
                patches.callback(memory.rewind)
                take(launch, memory)

            patches.set(self, "divert", divert)
            yield


def _reads_what_it_writes(execution: Execution) -> bool:
    usage = execution.usage
    allocations = [view.allocation for view in execution.memory.views]
    return any(usage.is_read(allocation) and usage.is_written(allocation) for allocation in allocations)


def _add_suspicions(shadows: Shadows, storage: Any, theirs: Shadow) -> None:
    ours = shadows.open(storage, theirs.granule, theirs)
    ours.refine(theirs.granule)
    theirs.refine(ours.granule)
    suspect = (theirs.codes > UNKNOWN) & (ours.codes == WRITTEN)
    ours.codes[suspect] = theirs.codes[suspect]
    shadows.unread.add(ours)
