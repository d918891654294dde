"""Context: one launch as its checks see it, with the analyses that they share."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

from ..differential.behaviours import Behaviours
from ..differential.sampling import CoverageCache, Sample, Sampler
from ..machine.execution import Execution
from ..machine.memory import Memory, Snapshot
from ..machine.threads.scheduler import Refused
from ..machine.tiles.table import CannotExecute
from ..model.findings import Unchecked
from ..model.launch import Launch
from ..model.options import Settings
from ..sanitizer.diagnostic_log import DiagnosticLog
from ..sanitizer.examples import Examples
from ..sanitizer.races.conflicts import Conflicts
from ..sanitizer.reach import Offsets
from ..sanitizer.shadow.memory import Shadows
from ..sanitizer.shadow.propagation import ShadowPropagation
from ..sanitizer.shadow.taint import Taints
from ..sanitizer.stores import Stores
from ..toolchain.compiler import Compiled
from ..toolchain.targets import target
from ..util.errors import Unsupported, cause_of
from ..util.files import shown


class Context(Execution):
    def __init__(
        self,
        launch: Launch,
        compiled: Compiled,
        memory: Memory,
        shadows: Shadows,
        settings: Settings,
        followed: CoverageCache,
    ) -> None:
        super().__init__(launch, compiled, settings.limits, memory)
        self.settings, self.shadows = settings, shadows
        self.taints, self.examples = Taints(), Examples(launch.grid)
        self.propagation = ShadowPropagation(launch.name, compiled.place, shadows, self.taints)
        taken = shadows.addresses
        memory.meant = Offsets(launch, self.graph, memory, lambda: itertools.chain(*taken.values())).meant
        programs = min(math.prod(launch.grid), settings.limits.max_programs)  # a larger grid is refused anyway
        card = target(compiled.arch)
        self.conflicts = Conflicts(self.graph, self.usage, programs, card.warp_size)
        self.stores = Stores(compiled.place)
        self.has_ptx = card.backend == "cuda"
        # What the checks have to say:
        self.diagnostics = DiagnosticLog(compiled)
        self.unchecked: list[Unchecked] = []
        self.undefined = False  # it used a value that the other stages need not share, which may be no fault
        self.kinds: list[str] = []  # of its findings, some of which come only once its outputs are used
        self.remarks: dict[str, Any] = {}  # for the launch's entry in the report
        self.remarks["compared"] = {"stage": None, "programs": 0}
        self.coverage = followed.of(compiled)
        self.behaviours = Behaviours(self.module, self.arguments.values(self.module), launch.grid)
        self.sampler = Sampler(compiled, self.behaviours, self.coverage, programs, settings.compiler)
        self._result: Snapshot | None = None
        if self.sampler.may_be_due:
            memory.remember()

    @functools.cached_property
    def samples(self) -> list[Sample]:
        """Lists the programs that are due to be followed through the stages. Ask once the launch has been executed."""
        return self.sampler.samples(self._rehearse)

    def _rehearse(self, programs: list[range], max_trips: int) -> Behaviours | None:
        behaviours = Behaviours(self.module, self.arguments.values(self.module), self.launch.grid)
        self.rewind()
        try:
            self.execute(self.module, [behaviours], only=programs, max_trips=max_trips)
        except Unsupported:  # they cannot end without some of the others
            return None
        finally:
            self.memory.rewind()
        return behaviours

    def rewind(self) -> Snapshot:
        """For a follow-up: puts memory back as it was before the launch, and gives the launch's result.

        If nobody asked memory to remember before the launch, it stays as the launch left it.
        """
        if self._result is None:
            self.memory.remember()
            self._result = self.memory.rewind()
        return self._result

    def restore(self) -> None:
        """After the last follow-up, memory gets the result again."""
        if self._result is not None:
            self.memory.rewind()
            self.memory.restore(self._result)

    def close(self) -> None:
        """Breaks the cycles through the checks, so that tensors and shadows are freed now and not by the collector."""
        self.conflicts.between_programs.clear()
        self.conflicts.within_program.clear()
        self.propagation.unwritten = lambda *_: 0
        self.memory.meant = lambda view, pointer: []

    def skip(self, error: Unsupported, rule: str = "launch/unsupported", prefix: str = "") -> None:
        """Says that something could not be checked."""
        at = error.op if isinstance(error, CannotExecute) else error.instruction if isinstance(error, Refused) else None
        file, line = (None, None) if at is None else self.place(at)
        self.unchecked.append(
            Unchecked(self.launch.name, prefix + str(error), file and shown(file), line, rule, cause_of(error))
        )
