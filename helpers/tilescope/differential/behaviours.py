"""Records what each program of a launch did: which branches it took, how long its loops were, and its masks' shapes.

A behaviour is one such outcome at one op, or a program's path: the sides, loops and masked accesses that it entered,
taken together. Outcomes are coarse, so a kernel has few behaviours however ragged its launches are.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..ir import Module, Op, Var
from ..ir.mlir.flow import flow
from ..ir.mlir.memory_order import is_observed
from ..ir.mlir.traits import ATOMICS, READS, WRITES
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.events import Listener
from ..machine.numba_loops import numba_loop
from ..machine.programs import Programs
from ..machine.tiles.plan import plan
from ..machine.values import Value

LONG_LOOP = 16  # trips; rings of shared memory are shorter, so more trips only repeat what their slots go through
MOST_PATHS = 32  # of one kind of launch. Independent branches can make as many paths as there are programs
_BRANCH, _LOOP, _MASK, _SELECT = range(4)
_KEPT, _PENDING = 256, 1 << 12  # programs: so few are all kept, and so many are gathered before they are thinned out
_FOLDS = ("tt.reduce", "tt.scan", "tt.map_elementwise")

Behaviour = tuple[int, int] | bytes  # a site and its outcome, or a path


class Program(NamedTuple):
    """Describes one program by how much it did and which behaviours it showed."""

    number: int
    work: int  # the trips of all its loops, plus one
    behaviours: frozenset[Behaviour]


class _Sites:
    """Lists the ops at which a kernel's programs can differ. Each has a column in the table of outcomes."""

    def __init__(self, module: Module) -> None:
        found = [(op, *site) for op in flow(module).ops if not _is_in_a_fold(op) and (site := _site(op, module))]
        self.columns = {op: column for column, (op, _, _) in enumerate(found)}
        self.kinds = np.array([kind for _, kind, _ in found], np.int64)
        self.observed = {op for op in flow(module).ops if is_observed(op)}
        behind = flow(module).behind(var for _, _, deciders in found for var in deciders)
        self.parameters: list[int] | None = None  # those that decide the outcomes, if memory has no say in them
        if not any(var.op is not None and _is_opaque(var.op) for var in behind):
            given = enumerate(module.kernel.regions[0][0].args)
            self.parameters = [i for i, var in given if var in behind and var.type.element != "ptr"]

    def paths(self, table: Array) -> Array:
        entered = (table > 1) & (self.kinds != _SELECT)
        return np.where(self.kinds == _BRANCH, table, entered).astype(np.uint8)


_sites = functools.lru_cache(maxsize=256)(_Sites)


def _site(op: Op, module: Module) -> tuple[int, list[Var]] | None:
    """Gives an op's kind and the values that decide its outcome. A selection by floats is arithmetic, as in a ReLU."""
    if op.name in ("scf.if", "cf.cond_br"):
        return _BRANCH, op.operands[:1]
    if op.name == "scf.for":
        return _LOOP, op.operands[:3]
    if op.name == "scf.while":
        return _LOOP, op.regions[0][0].ops[-1].operands[:1]
    if op.name == "arith.select":
        by_floats = op.operands[0].type.shape and any(var.type.is_float for var in flow(module).behind(op.operands[:1]))
        return None if by_floats else (_SELECT, op.operands[:1])
    if op.name not in READS | WRITES | ATOMICS:
        return None
    if op.operands[0].type.element == "desc":
        corner = [var for var in op.operands[1:] if len(var.type.shape) < 2 and not var.type.shared]
        return _MASK, [op.operands[0], *corner]
    masks = [var for var in op.operands if var.type.element == "i1"]
    return (_MASK, masks) if masks else None


def _is_in_a_fold(op: Op) -> bool:
    return op.parent is not None and (op.parent.name in _FOLDS or _is_in_a_fold(op.parent))


def _is_opaque(op: Op) -> bool:
    """Says whether its result depends on more than its operands and the program's id."""
    reads = op.name in READS | ATOMICS or op.name.startswith(("ttg.local_", "ttng."))
    return reads or op.name == "tt.ptr_to_int" or op.attrs.get("pure") is False


@functools.lru_cache(maxsize=4096)
def _decoded(sites: _Sites, row: bytes, longest: int) -> frozenset[Behaviour]:
    outcomes = np.frombuffer(row, np.uint32)
    columns, bits = np.nonzero(outcomes[:, None] >> np.arange(LONG_LOOP + 1, dtype=np.uint32) & 1)
    bits = np.where(sites.kinds[columns] == _LOOP, np.minimum(bits, longest), bits)
    return frozenset([*zip(columns.tolist(), bits.tolist()), sites.paths(outcomes).tobytes()])


class Behaviours(Listener):
    """Keeps a table with a row for each program and a bit for each outcome, and of it the rows worth keeping."""

    def __init__(self, module: Module, arguments: Sequence[Value], grid: tuple[int, int, int]) -> None:
        self._sites, self._polling = _sites(module), plan(module).polling
        self._arguments, self._grid = arguments, grid
        self.wanted = False  # whoever needs the record sets this before the launch runs
        self._running: dict[int, tuple[Array, Array]] = {}  # by a batch's first program: its table and its work
        self._ended: list[tuple[Array, Array, Array]] = []  # the same, with the programs' numbers
        self._pending = 0
        self._words: list[tuple[Array, Array]] = []  # programs, and the addresses at which they met others

    @functools.cached_property
    def key(self) -> Hashable | None:
        """Launches of one kernel with the same key behave alike. It is None where memory decides."""
        if self._sites.parameters is None:
            return None
        values = (self._arguments[i].data for i in self._sites.parameters)
        return self._grid, *((data if data.ndim == 1 else data[:, 1:]).tobytes() for data in values)

    @property
    def communicate(self) -> bool:
        """Says whether what a program does may depend on which others have run."""
        return bool(self._sites.observed)

    def on_batch_start(self, frame: Programs) -> None:
        count = len(frame.rows)
        self._running[frame.first] = np.zeros((count, len(self._sites.kinds)), np.uint32), np.ones(count, np.int64)

    def on_branch(self, frame: Programs, op: Op, truth: Array) -> None:
        if (column := self._sites.columns.get(op)) is not None and op.name != "scf.while":
            lanes = np.require(truth.reshape(len(truth), 1, -1), None, ["C", "W"])
            _note_masks(self._running[frame.first][0], column, _rows(frame), lanes, False)

    def on_trip_count(self, frame: Programs, op: Op, trips: Array) -> None:
        """How often a loop polls is the schedule's doing, and no behaviour."""
        if (column := self._sites.columns.get(op)) is not None and op not in self._polling:
            _note_trips(*self._running[frame.first], column, _rows(frame), trips)

    def on_access(self, access: Access) -> None:
        frame = access.frame
        if access.guard is not None and (column := self._sites.columns.get(access.op)) is not None:
            _note_masks(self._running[frame.first][0], column, _rows(frame), access.flat(access.guard.data), True)
        if access.op in self._sites.observed and not access.shape:
            offsets = access.full(access.index)[:, 0, 0] * access.itemsize
            self._words.append((frame.programs, offsets + access.view.allocation.address))

    def on_batch_end(self, frame: Programs) -> None:
        self._ended.append((*self._running.pop(frame.first), frame.programs))
        self._pending += len(frame.rows)
        if self._pending > _PENDING:
            self._thin_out()

    def programs(self, longest: int = LONG_LOOP) -> list[Program]:
        """Lists programs that show every behaviour, the cheapest first. From `longest` trips on, loops are alike."""
        if not self._ended:
            return []
        self._thin_out()
        table, work, numbers = self._ended[0]
        rows = zip(numbers.tolist(), work.tolist(), table)
        return [Program(number, trips, _decoded(self._sites, row.tobytes(), longest)) for number, trips, row in rows]

    def partners(self, program: int) -> Array:
        """Lists, in order, the programs that used a scalar atomic or polled where this one did."""
        programs, addresses = self._contacts
        return np.unique(programs[np.isin(addresses, addresses[programs == program])])

    @functools.cached_property
    def _contacts(self) -> tuple[Array, ...]:
        return tuple(map(np.concatenate, zip(*self._words))) or (np.zeros(0, np.int64),) * 2

    def _thin_out(self) -> None:
        """Keeps the cheapest program of each row, and of many rows only those that are first to show a behaviour.

        Among equals the last is taken, since ids of zero hide the arithmetic on them. Where programs communicate it is
        the first, which needs the fewest others.
        """
        table, work, numbers = map(np.concatenate, zip(*self._ended))
        order = np.lexsort((numbers if self.communicate else -numbers, work))
        if len(order) > _KEPT:
            order = order[_firsts(table[order])]
        if len(order) > _KEPT:
            rows = table[order]
            outcomes = [(rows >> bit & 1).argmax(0) for bit in range(LONG_LOOP + 1)]
            order = order[np.unique(np.concatenate([_firsts(self._sites.paths(rows))[:_KEPT], *outcomes]))]
        self._ended, self._pending = [(table[order], work[order], numbers[order])], 0


def _firsts(rows: Array) -> Array:
    """Finds, in order, the first of each distinct row."""
    if not rows.shape[1] or (rows == rows[0]).all():
        return np.zeros(1, np.int64)
    return np.sort(np.unique(rows.view(f"V{rows.strides[0]}")[:, 0], return_index=True)[1])


def _rows(frame: Programs) -> Array:
    return np.ascontiguousarray(frame.rows)


def _note_masks_in_numpy(table: Array, column: int, rows: Array, mask: Array, by_shape: bool) -> None:
    counts, lanes = mask.sum(2), mask[0].size
    on, cuts = counts.sum(1), (counts == 0).any(1) + 2 * ((counts > 0) & (counts < mask.shape[2])).any(1)
    outcome = np.where(on == 0, 0, np.where(on == lanes, 1, 2 * cuts + (2 * on >= lanes) if by_shape else 2))
    np.bitwise_or.at(table[:, column], rows, (1 << outcome).astype(np.uint32))


@numba_loop(_note_masks_in_numpy)
def _note_masks(table: Array, column: int, rows: Array, mask: Array, by_shape: bool) -> None:
    """Sets bit 0 for a mask that is all off, and bit 1 for one that is all on.

    Any other mask sets bit 2. With `by_shape` that is one of six bits: for whether it cuts rows, columns or both, and
    whether it leaves half of the lanes.
    """
    height, width, outcome = mask.shape[1], mask.shape[2], 0
    for position in range(len(rows)):
        if position < len(mask):
            on = cuts = 0
            for r in range(height):
                flags, count = mask[position, r].view(np.uint8), np.int32(0)
                for c in range(width):
                    count = np.int32(count + flags[c])
                on, cuts = on + int(count), cuts | int(count == 0) | int(0 < count < width) << 1
            partial = 2 * cuts + (2 * on >= height * width) if by_shape else 2
            outcome = 0 if on == 0 else 1 if on == height * width else partial
        table[rows[position], column] |= 1 << outcome


def _note_trips_in_numpy(table: Array, work: Array, column: int, rows: Array, trips: Array) -> None:
    np.bitwise_or.at(table[:, column], rows, (1 << np.minimum(trips.astype(np.int64), LONG_LOOP)).astype(np.uint32))
    np.add.at(work, rows, trips.astype(np.int64))


@numba_loop(_note_trips_in_numpy)
def _note_trips(table: Array, work: Array, column: int, rows: Array, trips: Array) -> None:
    for position in range(len(rows)):
        count = trips[min(position, len(trips) - 1)]
        table[rows[position], column] |= 1 << min(count, LONG_LOOP)
        work[rows[position]] += count
