"""Trials: launches that an autotuner would time. They run here to be compared, and what they write is taken back."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from triton import OutOfResources

from ..analysis.context import Context
from ..analysis.effects import Effects
from ..analysis.sampling import Followed
from ..analysis.shadows import Shadows
from ..capture.autotuning import Candidate
from ..capture.patching import Patches
from ..capture.turns import TURN
from ..checks import autotune
from ..checks.launch import of_resources
from ..core.errors import Unsupported
from ..core.findings import Unchecked
from ..core.launch import Launch
from ..core.settings import Settings
from ..machine.memory import Memory
from ..toolchain.compiler import Compiled, compile
from .verdict import Verdict


class Host(Protocol):
    settings: Settings
    shadows: Shadows
    verdict: Verdict

    def check(self, launch: Launch, memory: Memory) -> Compiled | None: ...

    def memory(self) -> Memory: ...


class _DoesNotFit(Exception):
    """A config that the real autotuner would pass over."""


class Trials:
    def __init__(self, host: Host) -> None:
        self.host, self.all_configs = host, host.settings.all_configs
        self.divert: Callable[[Launch], Any] | None = None  # takes the launches while a trial runs
        self._answers: weakref.WeakKeyDictionary[Candidate, Effects] = weakref.WeakKeyDictionary()

    def passed_over(self) -> None:
        self.host.verdict.report.unchecked_configs += 1

    def fits(self, candidate: Candidate, winner: Candidate | None) -> bool:
        with TURN:
            try:
                contexts = self._prepared(candidate.timed or candidate.final)
            except _DoesNotFit:
                return False
            faulty = winner is not None and self._has_errors(candidate)  # the winner is checked when it is launched
            if contexts and not faulty:
                self._compare(candidate, winner, contexts[-1].launch, any(map(_reads_what_it_writes, contexts)))
            return True

    def _compare(self, candidate: Candidate, winner: Candidate | None, launch: Launch, in_place: bool) -> None:
        verdict, timed = self.host.verdict, candidate.timed if in_place else None
        if timed is None and not self.all_configs:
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
            verdict.skip(Unchecked(launch.name, f"when it is run again, as the autotuner does: {error}"))

    def _context(self, launch: Launch, memory: Memory) -> Context | None:
        report = self.host.verdict.report
        compiled = compile(launch, report.triton, report.arch, until="ptx", limits=self.host.settings.limits)
        if any(isinstance(refusal.error, OutOfResources) for refusal in of_resources(compiled)):
            raise _DoesNotFit
        if compiled.failure is None:
            settings = dataclasses.replace(self.host.settings, compiler="off")
            return Context(launch, compiled, memory, self.host.shadows, settings, Followed())
        if compiled.failure.message.startswith(("out of shared memory", "static assertion")):
            raise _DoesNotFit
        return None

    def _prepared(self, step: Callable[[], Any]) -> list[Context]:
        """Runs the hooks and compiles, but executes nothing."""
        contexts = []

        def prepare(launch: Launch, memory: Memory) -> None:
            with contextlib.suppress(Unsupported):
                contexts.append(self._context(launch, memory))

        with self._undone(prepare):
            step()
        return [context for context in contexts if context is not None]

    def _effects(self, *steps: Callable[[], Any]) -> Effects:
        effects, errors = Effects(), []

        def execute(launch: Launch, memory: Memory) -> None:
            try:
                if context := self._context(launch, memory):
                    effects.run(context)
            except Exception as error:  # it is no business of the script's hooks
                errors.append(error)
                if not isinstance(error, Unsupported):
                    self.host.verdict.skip(Unchecked(launch.name, f"the autotune check itself failed: {error!r}"))

        with self._undone(execute):
            for step in steps:
                step()
            effects.keep()
        if errors:
            raise Unsupported(str(errors[0]))
        return effects

    def _has_errors(self, candidate: Candidate) -> bool:
        """Takes it through every check. Its findings stay, and what it did to the shadows does not."""
        shadows, report = self.host.shadows, self.host.verdict.report
        start = len(report.launches)
        with contextlib.ExitStack() as restore:

            def check(launch: Launch, memory: Memory) -> None:
                restore.enter_context(_shadows_kept(shadows, launch))
                self.host.check(launch, memory)

            with self._undone(check):
                candidate.final()
        errors = {finding.kind for finding in report.findings if finding.severity == "error"}
        return any(errors & set(entry["kinds"]) for entry in report.launches[start:])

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


def _reads_what_it_writes(context: Context) -> bool:
    usage = context.usage
    allocations = [view.allocation for view in context.memory.views]
    return any(usage.is_read(allocation) and usage.is_written(allocation) for allocation in allocations)


@contextlib.contextmanager
def _shadows_kept(shadows: Shadows, launch: Launch) -> Iterator[None]:
    storages = {tensor.untyped_storage() for tensor in launch.tensors().values()}
    before = [(storage, shadows.shadow(storage)) for storage in storages]
    for storage, shadow in before:
        if shadow is not None:
            shadows.by_storage[storage] = shadow.copy()
    unread, shadows.unread = shadows.unread, set()
    try:
        yield
    finally:
        shadows.settle()
        shadows.unread = unread
        for storage, shadow in before:
            shadows.forget(storage) if shadow is None else shadows.by_storage.__setitem__(storage, shadow)
