"""Context: one launch as its checks see it, with the analyses that they share."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from ..differential.behaviours import Behaviours
from ..differential.sampling import Followed, Sample, Sampler
from ..ir import Module, Op
from ..ir.mlir.flow import flow
from ..ir.ptx.model import Instruction
from ..machine.events import Listener
from ..machine.memory import Memory, Snapshot
from ..machine.programs import program_id
from ..machine.threads.scheduler import Refused
from ..machine.tiles.binding import Arguments
from ..machine.tiles.frame import Run
from ..machine.tiles.interpreter import execute
from ..machine.tiles.lowering import Lowering
from ..machine.tiles.plan import plan
from ..machine.tiles.table import CannotExecute
from ..model.findings import Unchecked
from ..model.launch import Launch
from ..model.settings import Settings
from ..model.source import Place
from ..oracle.stores import Stores
from ..sanitizer.diagnostic_log import FactLog
from ..sanitizer.examples import Examples
from ..sanitizer.races.conflicts import Conflicts
from ..sanitizer.reach import Offsets
from ..sanitizer.shadow.memory import Shadows
from ..sanitizer.shadow.propagation import Spoilage
from ..sanitizer.shadow.taint import Taints
from ..sanitizer.usage import Usage
from ..toolchain.compiler import Compiled, compile
from ..toolchain.residency import resident_programs
from ..toolchain.targets import target
from ..util.errors import Unsupported
from ..util.files import shown
from ..util.progress import Progress

T = TypeVar("T")


class Context:
    def __init__(
        self,
        launch: Launch,
        compiled: Compiled,
        memory: Memory,
        shadows: Shadows,
        settings: Settings,
        followed: Followed,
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
        card = target(compiled.arch)
        self.conflicts = Conflicts(self.graph, self.usage, programs, card.warp_size)
        self.stores = Stores(compiled.place)
        self.has_ptx = card.backend == "cuda"
        # What the checks have to say:
        self.facts = FactLog(compiled)
        self.unchecked: list[Unchecked] = []
        self.undefined = False  # it used a value that the other stages need not share, which may be no fault
        self.kinds: list[str] = []  # of its findings, some of which come only once its outputs are used
        self.remarks: dict[str, Any] = {}  # for the launch's entry in the report
        self.remarks["compared"] = {"stage": None, "programs": 0}
        self.coverage = followed.of(compiled)
        self.behaviours = Behaviours(self.module, self.arguments.values(self.module), launch.grid)
        self.sampler = Sampler(compiled, self.behaviours, self.coverage, programs, settings.compiler)
        self._result: Snapshot | None = None
        self._done: dict[Hashable, Any] = {}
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

    def once(self, work: Callable[..., T], *given: Hashable) -> T:
        """What several checks need is worked out for whichever asks first. `work` gets the context, then `given`."""
        if (key := (work, *given)) not in self._done:
            self._done[key] = work(self, *given)
        return cast(T, self._done[key])

    def close(self) -> None:
        """Breaks the cycles through the checks, so that tensors and shadows are freed now and not by the collector."""
        self.conflicts.between_programs.clear()
        self.conflicts.within_program.clear()
        self.spoilage.unwritten = lambda *_: 0
        self.memory.meant = lambda view, pointer: []

    def place(self, op: Op | Instruction) -> Place:
        return self.compiled.place(op)

    def program(self, number: Any) -> tuple[int, int, int]:
        return program_id(self.launch.grid, number)

    def execute(
        self,
        module: Module,
        listeners: Sequence[Listener],
        output: Callable[[str], Any] = lambda text: None,
        only: Sequence[range] | None = None,
        max_trips: int | None = None,
    ) -> None:
        launch, lowering, limits = self.launch, Lowering.of(self.compiled), self.settings.limits
        limits = dataclasses.replace(limits, max_trips=max_trips) if max_trips else limits
        count = sum(map(len, only)) if only else math.prod(launch.grid)
        with Progress(f"Checking {launch.name}", count, "programs") as progress:
            run = Run(plan(module), lowering, launch.grid, self.memory, listeners, limits)
            run.output, run.tick, run.only, run.resident = output, progress.advance, only, lambda: self.once(_resident)
            run.batch_size = plan(self.module).batch_size  # the same for every stage, so that atomics keep their order
            execute(run, self.arguments.values(module))

    def skip(self, error: Unsupported, prefix: str = "") -> None:
        """Says that something could not be checked."""
        at = error.op if isinstance(error, CannotExecute) else error.instruction if isinstance(error, Refused) else None
        file, line = (None, None) if at is None else self.place(at)
        self.unchecked.append(Unchecked(self.launch.name, prefix + str(error), file and shown(file), line))


def _resident(context: Context) -> int:
    """Assembles the kernel, since its registers may be what fills a processor."""
    compiled = context.compiled
    binary = compile(context.launch, compiled.triton, compiled.arch, limits=context.settings.limits)
    return resident_programs(binary if binary.failure is None else compiled)
