"""Finds one value of a kernel's variable by executing as much as that takes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..machine.dtypes import Array
from ..machine.programs import program_id
from ..util.errors import TilescopeError, Unsupported
from .probes import BUDGET, Iteration, Probe, ProbedLaunch, Site, Visit


@dataclass(frozen=True)
class Moment:
    """Says where and when a variable had a value."""

    name: str
    probe: Probe
    program: tuple[int, int, int]
    iteration: Iteration
    call: int
    tensor: str | None  # that a pointer points into

    def __str__(self) -> str:
        return f"{self.name} at line {self.probe.site.line}, {when(self.program, self.iteration, self.call)}"


def when(program: tuple[int, int, int], iteration: Iteration, call: int = 0) -> str:
    trips = f", iteration {_trips(iteration)}" if iteration else ""
    return f"program {program}{trips}" + (f", call {call}" if call else "")


@dataclass
class _History:
    """All that one program assigned, in order, and as many of the values as fit the budget."""

    program: int
    moments: list[Moment] = field(default_factory=list)
    values: dict[int, Array] = field(default_factory=dict)
    stopped: str = ""  # why it did not come to its end


class Variables:
    """Looks up the variables of one probed launch, and keeps the last history that it gathered."""

    def __init__(self, probed: ProbedLaunch) -> None:
        self._probed = probed
        self._last: _History | None = None

    def find(
        self,
        name: str,
        program: int | Sequence[int] | None,
        iteration: int | Sequence[int] | None,
        line: int | None,
        call: int | None,
    ) -> tuple[Moment, Array]:
        """The last value that fits."""
        sites = self._sites(name, line)
        history = self._history(0 if program is None else self._probed.number(program))
        if not any(moment.probe.site in sites for moment in history.moments):
            if history.stopped:
                raise Unsupported(f"{name} is not known{history.stopped}")
            others = self._reaching(sites)
            if program is not None or not others:
                ids = [program_id(self._probed.launch.grid, number) for number in (history.program, *others)]
                rest = f"programs that do: {_some(ids[1:])}" if others else "nor does any other"
                raise TilescopeError(f"program {ids[0]} never assigns {name}; {rest}")
            history = self._history(others[0])
        fitting = {i: moment for i, moment in enumerate(history.moments) if moment.probe.site in sites}
        trips = tuple(iteration) if isinstance(iteration, Iterable) else None if iteration is None else (iteration,)
        for what, wanted in (("iteration", trips), ("call", call)):
            there = dict.fromkeys(getattr(moment, what) for moment in fitting.values())
            if wanted is not None and wanted not in there:
                listed = _some([_trips(item) for item in there if item != ()])
                raise TilescopeError(
                    f"{name} has no {what} {_trips(wanted)} in program {next(iter(fitting.values())).program}; "
                    + (f"it has {listed}" if listed else "it is assigned in no loop there")
                    + history.stopped
                )
            fitting = {i: moment for i, moment in fitting.items() if wanted in (None, getattr(moment, what))}
        if history.stopped and trips is None and any(moment.iteration for moment in fitting.values()):
            reached = _trips(fitting[max(fitting)].iteration)
            raise Unsupported(
                f"the last value of {name} is not known; ask for an iteration up to {reached}{history.stopped}"
            )
        index = max(fitting)
        if index not in history.values:
            history = self._history(history.program, index)
        return fitting[index], history.values[index].copy()

    def _sites(self, name: str, line: int | None) -> set[Site]:
        """A bare name is the kernel's own, else a helper's."""
        probed = self._probed
        labels = {probe.site: probed.label(probe.site) for probe in probed.variables}
        sites = [site for site in labels if name in (site.name, f"{site.function}.{site.name}")]
        if not sites:
            known = ", ".join(dict.fromkeys(labels.values()))
            raise TilescopeError(f"{probed.launch.name} has no variable {name!r}; it has {known}")
        lines = ", ".join(str(number) for number in sorted({site.line for site in sites}))
        sites = [site for site in sites if line is None or site.line <= line <= site.last_line]
        if not sites:
            raise TilescopeError(f"{name} is not assigned at line {line}, but at {lines}")
        sites = [site for site in sites if labels[site] == name] or sites
        if len(meanings := sorted({labels[site] for site in sites})) > 1:
            raise TilescopeError(f"{name} may be {' or '.join(meanings)}; say which")
        return set(sites)

    def _history(self, program: int, keep_from: int = 0) -> _History:
        if self._last is not None and self._last.program == program and not keep_from:
            return self._last
        history, room, ids = _History(program), BUDGET, program_id(self._probed.launch.grid, program)
        self._last = None

        def on_visit(visit: Visit) -> None:
            nonlocal room
            if visit.probe.site.name:
                if len(history.moments) == keep_from or (len(history.moments) > keep_from and room > 0):
                    history.values[len(history.moments)] = value = visit.of(program)
                    room -= value.nbytes
                label = self._probed.label(visit.probe.site)
                moment = Moment(label, visit.probe, ids, visit.iteration, visit.call, visit.tensor(program))
                history.moments.append(moment)

        try:
            self._probed.execute(range(program, program + 1), on_visit)
        except Unsupported as error:
            history.stopped = f". Execution stopped early: {error}"
        self._last = history
        return history

    def _reaching(self, sites: set[Site]) -> list[int]:
        found: set[int] = set()

        def on_visit(visit: Visit) -> None:
            if visit.probe.site in sites:
                found.update(visit.programs.tolist())

        try:
            self._probed.execute(range(self._probed.programs), on_visit)
        except Unsupported:
            if not found:
                raise
        return sorted(found)


def _trips(iteration: object) -> str:
    return str(iteration[0] if isinstance(iteration, tuple) and len(iteration) == 1 else iteration)


def _some(items: Sequence[object]) -> str:
    shown = items if len(items) <= 8 else [*items[:4], "...", *items[-2:]]
    return ", ".join(map(str, shown))
