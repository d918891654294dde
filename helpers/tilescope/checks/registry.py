"""Lists the checks that every launch goes through, in the order in which they receive an event."""

from __future__ import annotations

from .base import Check
from .bounds.accesses import Bounds
from .bounds.tile_indices import Gather, Histogram, SlotIndex
from .broadcast.check import Broadcast
from .miscompile.check import Miscompile
from .missing_barrier.from_ptx import MissingBarrier
from .missing_barrier.from_tiles import MissingBarrierInTiles
from .numeric import Numeric
from .overflow.large import Large
from .overflow.wrapping import Overflow
from .pipeline.check import Pipeline
from .promise.dropped import DroppedHints
from .promise.hints import Hints
from .promise.residency import Residency
from .promise.row_ends import RowEnds
from .promise.rules import Rules
from .race.in_flight import InFlight
from .race.lanes import CollidingLanes
from .race.programs import ProgramRace
from .uninitialised.in_kernels import Uninitialised
from .uninitialised.in_shared import UnwrittenShared

CHECKS: tuple[type[Check], ...] = (
    Broadcast,
    Overflow,
    Large,
    Bounds,
    Gather,
    Histogram,
    SlotIndex,
    Hints,
    DroppedHints,
    Rules,
    Residency,
    RowEnds,
    Uninitialised,
    UnwrittenShared,
    Numeric,
    ProgramRace,
    CollidingLanes,
    MissingBarrier,
    MissingBarrierInTiles,
    InFlight,
    Pipeline,
    Miscompile,
)
