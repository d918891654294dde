"""Executes a kernel that was compiled with probes, and calls back at each one that is passed."""

from __future__ import annotations

import contextlib
import json
import linecache
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import Op
from ..ir.mlir.traits import ATOMICS, ORDERED, PROBE
from ..machine import dtypes
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.events import Listener
from ..machine.execution import Execution
from ..machine.memory import Memory
from ..machine.programs import Programs
from ..machine.tiles.plan import plan
from ..machine.values import Value
from ..model.launch import Launch
from ..model.options import Limits
from ..model.outcome import ON_CPU
from ..toolchain.compiler import compile
from ..util.errors import TilescopeError, Unsupported
from ..util.tensors import unobserved

Iteration = tuple[int, ...]  # the trip of each loop around a place, the outermost first, through callers too
BUDGET = 1 << 27  # bytes of values that are kept at a time; the rest is executed again when it is wanted


@dataclass(frozen=True)
class Site:
    """Names a place in the source. Inlining and unrolling may make many probes of one."""

    event: str  # argument, assignment; or call, statement, loop, trip, loop-end
    function: str
    file: str
    line: int
    last_line: int
    name: str

    @property
    def code(self) -> str:
        return " ".join(linecache.getline(self.file, line).strip() for line in range(self.line, self.last_line + 1))


@dataclass(frozen=True)
class Probe:
    """Describes one probe in the IR, and the type of its value."""

    site: Site
    in_loop: bool  # of its own function, or of a caller
    dtype: str = "constexpr"  # in Triton's words
    element: str = ""  # in the IR's; empty where the value is known when compiling
    shape: tuple[int, ...] = ()
    constant: Any = None


@dataclass(frozen=True)
class Visit:
    """Holds the values with which some programs pass a probe together."""

    probe: Probe
    programs: Array
    iteration: Iteration
    call: int  # how often they have been here before in this iteration: a helper may be called from several places
    value: Value | None
    memory: Memory

    @property
    def nbytes(self) -> int:
        """At most, with what holding it costs."""
        return 512 + 8 * len(self.programs) * (1 + math.prod(self.probe.shape))

    def array(self) -> Array:
        """With a leading program axis, which may have length 1. A pointer counts elements from its tensor's first."""
        if self.value is None:
            return np.array([self.probe.constant])
        data = self.value.data
        if self.probe.element == "ptr":
            views, owner = self.memory.views, self._owner()
            starts = np.array([view.allocation.address + view.offset * view.itemsize for view in views])
            data = (data - starts[owner]) // np.array([view.itemsize for view in views])[owner]
        elif self.probe.dtype.startswith("uint"):
            data = dtypes.unsigned(data)
        return np.broadcast_to(data, (len(data), *self.probe.shape))

    def of(self, program: int) -> Array:
        array = self.array()
        return np.array(array[np.flatnonzero(self.programs == program)[0] if len(array) > 1 else 0])

    def tensor(self, program: int) -> str | None:
        """What a pointer points into."""
        if self.probe.element != "ptr":
            return None
        owner = np.atleast_1d(self._owner())
        own = owner[self.programs == program] if len(owner) > 1 else owner
        return " or ".join(self.memory.views[index].name for index in np.unique(own))

    def _owner(self) -> Any:
        assert self.value is not None
        owner = -1 if self.value.owner is None else self.value.owner
        if np.any(owner < 0):
            return np.where(owner < 0, self.memory.owners(self.value.data, 1), owner)
        return owner


class StopExecution(Exception):
    """Ends an execution from a callback that has what it wanted."""


class ProbedLaunch:
    """Executes a launch with probes any number of times, each time on fresh copies of its tensors."""

    def __init__(self, launch: Launch, triton: str | None, arch: str | None, limits: Limits) -> None:
        self.launch, self.limits = launch, limits
        self.compiled = compile(launch, triton, arch, until="ttir", limits=limits, probed=True)
        if self.compiled.failure is not None:
            raise TilescopeError(
                f"Triton {self.compiled.triton} does not compile {launch.name} for tracing: {self.compiled.failure}"
            )
        self.plan = plan(self.compiled.module("ttir"))
        ops = list(self.plan.module.root.walk())
        self.probes = dict(self._read(self.plan.module.kernel, 0))
        self.source = f"{ON_CPU}, from the IR of Triton {self.compiled.triton}"
        self.programs = math.prod(launch.grid)
        # Without atomics or polling, a program sees nothing of the others, short of a race, and can run alone.
        self.independent = not self.plan.polling and not any(op.name in ATOMICS | ORDERED for op in ops)

    @property
    def variables(self) -> list[Probe]:
        """One probe for each place where a name gets a value, in the order of the IR."""
        return list({probe.site: probe for probe in self.probes.values() if probe.site.name}.values())

    def label(self, site: Site) -> str:
        return site.name if site.function == self.launch.name else f"{site.function}.{site.name}"

    def _read(self, function: Op, loops: int) -> Iterator[tuple[Op, Probe]]:
        for op in function.walk():
            if op.name == "tt.call":
                yield from self._read(self.plan.module.functions[op.attrs["callee"]], loops)
            if not op.attrs.get("prefix", "").startswith(PROBE):
                continue
            fields = json.loads(bytes.fromhex(op.attrs["prefix"].removeprefix(PROBE)))
            file, start = self.compiled.spec.sources.files[fields["file"]]
            first, last = (start + line - 1 for line in fields["lines"])
            site = Site(fields["event"], fields["file"].partition(".")[0], file, first, last, fields["name"])
            loops += {"loop": 1, "loop-end": -1}.get(site.event, 0)
            if op.operands:
                yield (
                    op,
                    Probe(site, loops > 0, fields["dtype"], op.operands[0].type.element, op.operands[0].type.shape),
                )
            else:
                yield op, Probe(site, loops > 0, constant=fields["constant"])

    @unobserved()
    def execute(
        self,
        programs: range,
        on_visit: Callable[[Visit], None] | None,
        writing: Callable[[Access, Iteration], None] = lambda access, iteration: None,
        tick: Callable[[int], None] = lambda done: None,
    ) -> Launch:
        """Calls `on_visit` at each probe in `programs`, and returns the launch with what has been stored."""
        execution = Execution(self.launch, self.compiled, self.limits)
        follower = _Follower(self, execution.memory, programs, on_visit, writing)
        with contextlib.suppress(StopExecution):
            execution.execute(execution.module, [follower], only=[programs] if self.independent else None, tick=tick)
        return execution.launch

    def number(self, program: int | Sequence[int]) -> int:
        """Of a program given by its ids. Those left out are 0."""
        ids, (x, y, _) = np.atleast_1d(np.asarray(program)), self.launch.grid
        whole = ids.dtype.kind in "iu" and ids.ndim == 1 and 1 <= len(ids) <= 3
        if not whole or not all(0 <= i < size for i, size in zip([*ids, 0, 0], self.launch.grid)):
            last = tuple(size - 1 for size in self.launch.grid)
            there = f"its programs are (0, 0, 0) to {last}" if self.programs else "its grid is empty"
            raise TilescopeError(f"{self.launch.name} has no program {program}; {there}")
        return int(sum(i * step for i, step in zip(ids, (1, x, x * y))))


class _Follower(Listener):
    def __init__(
        self,
        probed: ProbedLaunch,
        memory: Memory,
        programs: range,
        on_visit: Callable[[Visit], None] | None,
        writing: Callable[[Access, Iteration], None],
    ) -> None:
        self._probed, self._memory, self._programs = probed, memory, programs
        self._on_visit, self._writing = on_visit, writing
        self._trips: dict[int, list[int]] = {}  # by batch: those that poll take turns
        self._calls: dict[int, dict[tuple[Site, Iteration], Array]] = {}

    def on_probe(self, frame: Programs, op: Op, operands: Sequence[Value]) -> None:
        probe, trips = self._probed.probes[op], self._trips.setdefault(frame.first, [])
        match probe.site.event:
            case "loop":
                trips.append(-1)
                return
            case "loop-end":
                del trips[-1:]
                return
            case "trip":
                trips[-1] += 1
        wanted = (frame.programs >= self._programs.start) & (frame.programs < self._programs.stop)
        if self._on_visit is None or not wanted.any():
            return
        calls = self._count(frame, probe.site, tuple(trips))
        for call in np.unique(calls[wanted]).tolist():
            rows = np.flatnonzero(wanted & (calls == call))
            value = None if not operands else operands[0] if len(rows) == len(calls) else operands[0].take(rows)
            self._on_visit(Visit(probe, frame.programs[rows], tuple(trips), call, value, self._memory))

    def _count(self, frame: Programs, site: Site, iteration: Iteration) -> Array:
        if site.function == self._probed.launch.name or not site.name:
            return np.zeros(len(frame.rows), int)
        if frame.first not in self._calls and not self._probed.plan.polling:
            self._calls.clear()  # the last batch has ended
        batch = self._calls.setdefault(frame.first, {})
        counts = batch.get((site, iteration), np.zeros(0, np.int32))
        if len(counts) <= frame.rows.max():
            counts = batch[site, iteration] = np.pad(counts, (0, frame.rows.max() + 1 - len(counts)))
        counts[frame.rows] += 1
        return counts[frame.rows] - 1

    def on_access(self, access: Access) -> None:
        if access.view is self._memory.views[self._memory.nowhere] and access.tried.any():
            raise Unsupported("it follows an address into none of its arguments, and a trace has copies of those alone")
        if access.kind != "load":
            self._writing(access, tuple(self._trips.get(access.frame.first, ())))
