"""Builds the analyses that the checks of one launch share, and gives each check those that it names."""

from __future__ import annotations

import dataclasses
import itertools
import math

from ..checks.base import Check
from ..differential.reruns import Reruns
from ..differential.sampling import CoverageCache
from ..machine.execution import Execution
from ..machine.memory import Memory
from ..model.launch import Launch
from ..model.options import Limits, Settings
from ..sanitizer.diagnostic_log import DiagnosticLog
from ..sanitizer.examples import Examples
from ..sanitizer.races.conflicts import Conflicts
from ..sanitizer.reach import Offsets
from ..sanitizer.shadow.memory import Shadows
from ..sanitizer.shadow.propagation import ShadowPropagation
from ..sanitizer.shadow.taint import Taints
from ..sanitizer.stores import Stores
from ..sanitizer.undefined import UndefinedBehaviour
from ..toolchain.compiler import Compiled
from ..toolchain.targets import target


def in_place(launch: Launch, compiled: Compiled, memory: Memory, shadows: Shadows, limits: Limits) -> Execution:
    """Binds a launch to the script's own tensors. It may reach those whose addresses the script has taken."""
    execution, taken = Execution(launch, compiled, limits, memory), shadows.addresses
    memory.meant = Offsets(launch, execution.graph, memory, lambda: itertools.chain(*taken.values())).meant
    return execution


class Context:
    """Holds one launch's analyses. A check asks for one by having a field of the same name."""

    def __init__(self, execution: Execution, shadows: Shadows, settings: Settings, coverage: CoverageCache) -> None:
        launch, compiled = execution.launch, execution.compiled
        programs = min(math.prod(launch.grid), settings.limits.max_programs)  # a larger grid is refused anyway
        self.execution, self.settings, self.shadows = execution, settings, shadows
        self.undefined = UndefinedBehaviour()
        self.diagnostics = DiagnosticLog(compiled, self.undefined)
        self.taints = Taints()
        self.examples = Examples(launch.grid, compiled.place)
        self.propagation = ShadowPropagation(launch.name, compiled.place, shadows, self.taints)
        self.conflicts = Conflicts(execution.graph, execution.usage, programs, target(compiled.arch).warp_size)
        self.stores = Stores(compiled.place)
        self.reruns = Reruns(execution, settings.compiler, coverage.of(compiled), programs, self.conflicts.ordering)

    def make(self, check: type[Check]) -> Check:
        """Constructs a check from the analyses that its fields name."""
        return check(*[getattr(self, field.name) for field in dataclasses.fields(check)])

    def close(self) -> None:
        """Breaks the cycles through the checks, so that tensors and shadows are freed now and not by the collector."""
        self.conflicts.between_programs.clear()
        self.conflicts.within_program.clear()
        self.propagation.unwritten = lambda *_: 0
        self.execution.memory.meant = lambda view, pointer: []
