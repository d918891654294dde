"""Context: one launch as its checks see it, with the analyses that they share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..core.errors import Unsupported
from ..core.files import shown
from ..core.findings import Unchecked
from ..core.launch import Launch
from ..core.progress import Progress
from ..core.settings import Settings
from ..core.source import Place
from ..ir import Module, Op
from ..ir.flow import flow
from ..machine.events import Listener
from ..machine.memory import Memory
from ..machine.programs import program_id
from ..machine.tiles.binding import Arguments
from ..machine.tiles.frame import Run
from ..machine.tiles.interpreter import execute
from ..machine.tiles.lowering import Lowering
from ..machine.tiles.plan import plan
from ..machine.tiles.table import CannotExecute
from ..toolchain.compiler import Compiled
from ..toolchain.releases import fences_atomics
from .conflicts import Conflicts
from .examples import Examples
from .fact_log import FactLog
from .reach import Offsets
from .shadows import Shadows
from .spoilage import Spoilage
from .stores import Stores
from .taint import Taints
from .usage import Usage


class Context:
    def __init__(
        self, launch: Launch, compiled: Compiled, memory: Memory, shadows: Shadows, settings: Settings
    ) -> None:
        self.launch, self.compiled, self.settings = launch, compiled, settings
        self.memory, self.shadows = memory, shadows
        self.module = compiled.module("ttir")  # what the source means
        self.graph = flow(self.module)
        self.arguments = Arguments(compiled.description.runtime_args, memory)
        self.usage = Usage(self.module, self.arguments.values(self.module), memory)
        self.taints, self.examples = Taints(), Examples(launch.grid)
        self.spoilage = Spoilage(launch.name, compiled.place, shadows, self.taints)
        taken = shadows.addresses
        memory.meant = Offsets(launch, self.graph, memory, lambda: itertools.chain(*taken.values())).meant
        programs = min(math.prod(launch.grid), settings.limits.max_programs)  # a larger grid is refused anyway
        self.conflicts = Conflicts(self.graph, self.usage, programs, fences_atomics(compiled.triton))
        self.stores = Stores(compiled.place)
        self.compared: dict[Hashable, dict[str, Any]] = {}  # the kinds of launch whose stages were found to agree
        # What the checks have to say:
        self.facts = FactLog(compiled)
        self.unchecked: list[Unchecked] = []
        self.kinds: list[str] = []  # of its findings, some of which come only once its outputs are used
        self.remarks: dict[str, Any] = {}  # for the launch's entry in the report

    def place(self, op: Op) -> Place:
        return self.compiled.place(op)

    def program(self, number: Any) -> tuple[int, int, int]:
        return program_id(self.launch.grid, number)

    def execute(
        self,
        module: Module,
        listeners: Sequence[Listener],
        output: Callable[[str], Any] = lambda text: None,
        only: range | None = None,
    ) -> None:
        launch, lowering = self.launch, Lowering.of(self.compiled)
        with Progress(f"Checking {launch.name}", len(only) if only else math.prod(launch.grid), "programs") as progress:
            run = Run(plan(module), lowering, launch.grid, self.memory, listeners, self.settings.limits)
            run.output, run.tick, run.only = output, progress.advance, only
            run.batch_size = plan(self.module).batch_size  # the same for every stage, so that atomics keep their order
            execute(run, self.arguments.values(module))

    def skip(self, error: Unsupported, prefix: str = "") -> None:
        """Says that something could not be checked."""
        file, line = self.place(error.op) if isinstance(error, CannotExecute) else (None, None)
        self.unchecked.append(Unchecked(self.launch.name, prefix + str(error), file and shown(file), line))
