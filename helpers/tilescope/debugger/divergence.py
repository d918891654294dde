"""Finds the first value at which two executions diverge.

Programs count in the order of their numbers, and within one, values in the order in which they are assigned.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..machine import dtypes
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.programs import program_id
from ..model.launch import Launch
from ..util.numerics import between_traces
from ..util.progress import Progress
from ..util.rich_repr import Shown
from .probes import BUDGET, Iteration, Probe, ProbedLaunch, Site, StopExecution, Visit

_ELEMENTS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


@dataclass(frozen=True)
class Divergence:
    """Describes a value on which two executions differ."""

    name: str  # of a variable; or, if `stored`, of a tensor
    file: str
    line: int
    program: tuple[int, int, int]
    iteration: Iteration
    element: tuple[int, ...]
    a: Any
    b: Any
    count: int  # of the elements that differ, in this tile or tensor
    other_line: int | None = None  # in the second version
    call: int = 0
    stored: bool = False
    tiles: tuple[Array, Array] | None = field(default=None, repr=False)


@dataclass(repr=False)
class TraceComparison(Shown):
    """Holds the result of comparing two traces. `first` is None if all that was compared agrees."""

    sides: tuple[str, str]
    first: Divergence | None = None
    variables: list[str] = field(default_factory=list)  # that were compared
    tensors: dict[str, int] = field(default_factory=dict)  # that were compared at the end: how many elements differ
    not_compared: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return str(self)


def compare(a: ProbedLaunch, b: ProbedLaunch, rtol: float | None) -> TraceComparison:
    result = TraceComparison((_side(a, b), _side(b, a)))
    pairs = _pairs(a, b, result.not_compared)
    wrong, stored = _compare_tensors(a, b, rtol, result)
    if a.launch.grid != b.launch.grid:
        pairs = {}
        result.not_compared[:0] = [
            f"any variable: the grids are {a.launch.grid} and {b.launch.grid}, so the programs do different work"
        ]
    elif _settings(a, b) and any(p.shape != q.shape for p, q in pairs.items()):
        # Indices and partial results are then meant to differ. So may other floats, if the results agree.
        kept = {p: q for p, q in pairs.items() if wrong and p.shape == q.shape and _is_float(p) and not p.in_loop}
        names = _names(a, [p.site for p in pairs if p not in kept])
        result.not_compared.append(f"{names}: the tiles have other sizes, so these need not agree")
        pairs = kept
    search = _Search(a, b, {q.site: p.site for p, q in pairs.items()}, rtol)
    result.first = (search.first() if pairs else None) or stored
    result.variables = list(dict.fromkeys(a.label(probe.site) for probe in pairs if probe.site in search.met))
    if search.unmatched:
        names = _names(a, list(search.unmatched))
        result.not_compared.append(f"{names}, in some programs or iterations: only one side has them, or in that shape")
    return result


def _is_float(probe: Probe) -> bool:
    return probe.element.startswith(("f", "bf"))


def _names(probed: ProbedLaunch, sites: list[Site]) -> str:
    return ", ".join(dict.fromkeys(map(probed.label, sites)))


def _settings(own: ProbedLaunch, other: ProbedLaunch) -> list[str]:
    """The compile-time arguments and options in which it differs from the other."""

    def of(launch: Launch) -> dict[str, str]:
        constants = {param.name: launch.args[param.name] for param in launch.kernel.params if param.is_constexpr}
        return {name: str(value) for name, value in {**constants, **launch.options}.items()}

    return [f"{name}={value}" for name, value in of(own.launch).items() if of(other.launch).get(name) != value]


def _side(own: ProbedLaunch, other: ProbedLaunch) -> str:
    release = [f"Triton {own.compiled.triton}"] * (own.compiled.triton != other.compiled.triton)
    arch = [own.compiled.arch] * (own.compiled.arch != other.compiled.arch)
    return ", ".join([own.launch.name, *_settings(own, other), *release, *arch])


def _pairs(a: ProbedLaunch, b: ProbedLaunch, remarks: list[str]) -> dict[Probe, Probe]:
    """A name's assignments pair up in order; where one version has more of them, only those with the same text."""
    groups: dict[str, tuple[list[Probe], list[Probe]]] = collections.defaultdict(lambda: ([], []))
    for side, probed in enumerate((a, b)):
        for probe in sorted(probed.variables, key=lambda probe: probe.site.line):
            if probe.element:
                groups[probed.label(probe.site)][side].append(probe)
    pairs: dict[Probe, Probe] = {}
    alone: tuple[list[str], list[str]] = ([], [])
    for name, (left, right) in groups.items():
        in_order = len(left) == len(right) and sorted(map(_text, left)) != sorted(map(_text, right))
        for probe in left:
            twin = next((other for other in right if in_order or _text(other) == _text(probe)), None)
            if twin is None:
                alone[0].append(f"{name} (line {probe.site.line})")
            else:
                pairs[probe] = twin
                right.remove(twin)
        alone[1].extend(f"{name} (line {probe.site.line})" for probe in right)
    remarks += [f"{', '.join(names)}: only in {side}" for side, names in zip("ab", alone) if names]
    return pairs


def _text(probe: Probe) -> str:
    return "" if probe.site.event == "argument" else probe.site.code


def _apart(a: Array, b: Array, elements: tuple[str, str], rtol: float | None) -> Array:
    """Marks the lanes that differ by more than rounding. The first axis holds separate tiles."""
    unequal, floats = np.asarray(a != b), [element for element in elements if element.startswith(("f", "bf"))]
    if not floats or not unequal.any():
        return unequal
    return between_traces(max(map(dtypes.epsilon, floats)), a, b, rtol).rejects(a, b)


class _Search:
    """Keeps a page of a's values, and executes b against it; page after page, and batch after batch."""

    def __init__(self, a: ProbedLaunch, b: ProbedLaunch, twins: dict[Site, Site], rtol: float | None) -> None:
        self._a, self._b, self._twins, self._rtol = a, b, twins, rtol
        self._best: tuple[tuple[int, int], Divergence] | None = None
        self.met: set[Site] = set()
        self.unmatched: dict[Site, None] = {}

    def first(self) -> Divergence | None:
        a, b = self._a, self._b
        step = min(a.plan.batch_size, b.plan.batch_size) if a.independent and b.independent else a.programs
        with Progress("Comparing", a.programs, "programs") as progress:
            for start in range(0, a.programs, max(step, 1)):
                programs, skip = range(start, min(start + step, a.programs)), 0
                # For each site: the values that were paired, twice, less those that either side has.
                balance: collections.Counter[Site] = collections.Counter()
                while skip := self._page(programs, skip, balance):
                    progress.advance(0)
                self.unmatched.update({site: None for site, count in balance.items() if count})
                if self._best is not None:
                    return self._best[1]
                progress.advance(len(programs))
        return None

    def _page(self, programs: range, skip: int, balance: collections.Counter[Site]) -> int:
        """Gives where the next page starts, or 0 after the last."""
        page: dict[tuple[Site, Iteration, int], list[tuple[int, Visit]]] = collections.defaultdict(list)
        own, seen, room = set(self._twins.values()), 0, BUDGET

        def keep(visit: Visit) -> None:
            nonlocal seen, room
            if visit.probe.site in own and (seen := seen + 1) > skip:
                page[visit.probe.site, visit.iteration, visit.call].append((seen, visit))
                balance[visit.probe.site] -= len(visit.programs)
                if (room := room - visit.nbytes) <= 0:
                    raise StopExecution

        def match(visit: Visit) -> None:
            if (site := self._twins.get(visit.probe.site)) is not None:
                balance[site] -= 0 if skip else len(visit.programs)
                for order, twin in page.get((site, visit.iteration, visit.call), ()):
                    balance[site] += 2 * self._meet(order, twin, visit)

        self._a.execute(programs, keep)
        self._b.execute(programs, match)
        return seen if room <= 0 else 0

    def _meet(self, order: int, left: Visit, right: Visit) -> int:
        programs, *rows = np.intersect1d(left.programs, right.programs, return_indices=True)
        if not len(programs) or left.probe.shape != right.probe.shape:
            return 0
        self.met.add(site := left.probe.site)
        if self._best is not None and self._best[0] < (programs[0], order):
            return len(programs)
        x, y = np.broadcast_arrays(*(v[r] if len(v) > 1 else v for v, r in zip((left.array(), right.array()), rows)))
        apart = _apart(x, y, (left.probe.element, right.probe.element), self._rtol)
        if apart.any():
            row, *lane = (int(i) for i in np.unravel_index(apart.argmax(), apart.shape))
            if self._best is None or (programs[row], order) < self._best[0]:
                ids, tiles = program_id(self._a.launch.grid, programs[row]), (np.array(x[row]), np.array(y[row]))
                values = (tile[tuple(lane)].item() for tile in tiles)
                where = (self._a.label(site), site.file, site.line, ids, left.iteration, tuple(lane))
                found = Divergence(
                    *where,
                    next(values),
                    next(values),
                    int(apart[row].sum()),
                    right.probe.site.line,
                    left.call,
                    tiles=tiles,
                )
                self._best = (int(programs[row]), order), found
        return len(programs)


def _compare_tensors(
    a: ProbedLaunch, b: ProbedLaunch, rtol: float | None, result: TraceComparison
) -> tuple[bool, Divergence | None]:
    """Memory means the same under any tiling. Gives whether it ends up different, and the first store to blame."""
    written: set[str] = set()
    ends = [_whole(probed, lambda access, _: written.add(access.view.name)).tensors() for probed in (a, b)]
    wrong: dict[str, tuple[Array, Array, Array]] = {}
    for name in sorted(written):
        left, right = (end.get(name) for end in ends)
        if left is None or right is None or left.shape != right.shape:
            result.not_compared.append(f"the tensor {name}: only one side has it, or in that shape")
            continue
        x, y = ((t.double() if t.is_floating_point() else t).numpy() for t in (left, right))
        apart = _apart(x[None], y[None], (_element(left), _element(right)), rtol)[0]
        result.tensors[name] = int(apart.sum())
        if apart.any():
            wrong[name] = apart, x, y
    return bool(wrong), (_first_store(a, wrong, True) or _first_store(b, wrong, False)) if wrong else None


def _element(tensor: torch.Tensor) -> str:
    return _ELEMENTS.get(str(tensor.dtype).removeprefix("torch."), "f8E4M3FN" if tensor.is_floating_point() else "")


def _whole(probed: ProbedLaunch, writing: Callable[[Access, Iteration], None]) -> Launch:
    with Progress(f"Running {probed.launch.name}", probed.programs, "programs") as progress:
        return probed.execute(range(probed.programs), None, writing, progress.advance)


def _first_store(probed: ProbedLaunch, wrong: dict[str, tuple[Array, Array, Array]], is_a: bool) -> Divergence | None:
    found: list[tuple[int, Divergence]] = []

    def writing(access: Access, iteration: Iteration) -> None:
        view = access.view
        if view.name not in wrong or (found and found[0][0] <= access.frame.programs[0]):
            return
        apart, x, y = wrong[view.name]
        elements = access.full(access.index) * access.itemsize // view.itemsize
        lanes = access.full(access.mask) & view.holds(elements)
        index = tuple(view.coordinates(elements[lanes])[: apart.ndim])
        hits = np.flatnonzero(np.broadcast_to(apart[index], int(lanes.sum())))
        if len(hits):
            program = int(access.frame.programs[np.nonzero(lanes)[0][hits[0]]])
            if not found or program < found[0][0]:
                at, (file, line) = tuple(int(axis[hits[0]]) for axis in index), probed.compiled.place(access.op)
                where = (view.name, file, line, program_id(probed.launch.grid, program), iteration, at)
                difference = Divergence(
                    *where,
                    x[at].item(),
                    y[at].item(),
                    int(apart.sum()),
                    None if is_a else line,
                    stored=True,
                    tiles=(x, y),
                )
                found[:] = [(program, difference)]

    _whole(probed, writing)
    return found[0][1] if found else None
