"""Executes a compiled launch on the CPU. Every part of the package that runs a kernel does it through `Execution`."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from ..ir import Module, Op
from ..ir.mlir.flow import Flow, flow
from ..ir.ptx.model import Instruction
from ..model.launch import Launch
from ..model.options import Limits
from ..model.source import Place
from ..toolchain.compiler import Compiled, compile
from ..toolchain.description import describe
from ..toolchain.residency import resident_programs
from ..toolchain.targets import target
from ..util.progress import Progress
from .events import Listener
from .memory import Memory
from .programs import as_ranges, program_id
from .threads import launching
from .threads.state import ThreadRun
from .tiles import interpreter
from .tiles.binding import Arguments
from .tiles.frame import SCHEDULES, TileRun
from .tiles.lowering import Lowering
from .tiles.plan import plan
from .usage import Usage

T = TypeVar("T")


class Execution:
    """A compiled launch whose arguments are bound to memory. Any of its stages can be executed, any number of times.

    It stores into the launch's own tensors. With no `memory`, it works on copies of them, which `launch` then holds.
    """

    def __init__(self, launch: Launch, compiled: Compiled, limits: Limits, memory: Memory | None = None) -> None:
        self.launch = launch.copy() if memory is None else launch
        self.compiled, self.limits, self.memory = compiled, limits, Memory() if memory is None else memory
        spec = describe(self.launch) if memory is None else compiled.spec
        self.arguments = Arguments(spec.runtime_args, self.memory)
        self._done: dict[Hashable, Any] = {}

    @functools.cached_property
    def module(self) -> Module:
        """The TTIR, which says what the source means."""
        return self.compiled.module("ttir")

    @functools.cached_property
    def graph(self) -> Flow:
        """The TTIR's data flow."""
        return flow(self.module)

    @functools.cached_property
    def usage(self) -> Usage:
        """Which allocations the kernel may read and write."""
        return Usage(self.module, self.arguments.values(self.module), self.memory)

    @property
    def has_ptx(self) -> bool:
        """Whether the target is NVIDIA's, so that the launch can be executed thread by thread."""
        return target(self.compiled.arch).backend == "cuda"

    def place(self, op: Op | Instruction) -> Place:
        """Gives the file and line that an op came from."""
        return self.compiled.place(op)

    def program(self, number: Any) -> tuple[int, int, int]:
        """Gives the three ids of the program with this number."""
        return program_id(self.launch.grid, number)

    def once(self, work: Callable[..., T], *given: Hashable) -> T:
        """Calls `work(self, *given)` the first time, and then gives the same result to whoever asks."""
        if (key := (work, *given)) not in self._done:
            self._done[key] = work(self, *given)
        return cast(T, self._done[key])

    def execute(
        self,
        module: Module,
        listeners: Sequence[Listener] = (),
        output: Callable[[str], Any] = lambda text: None,
        only: Sequence[range] | None = None,
        max_trips: int | None = None,
        schedule: str = "earliest",
        tick: Callable[[int], None] | None = None,
    ) -> None:
        """Executes TTIR or TTGIR, a tile at a time, in all programs or `only` some.

        `output` receives the device's prints. `tick` counts finished programs, in place of a progress bar.
        """
        limits = dataclasses.replace(self.limits, max_trips=max_trips) if max_trips else self.limits
        only = only or (as_ranges(self.launch.programs) if self.launch.programs else None)
        count = sum(map(len, only)) if only else math.prod(self.launch.grid)
        with Progress(f"Running {self.launch.name}", count, "programs") as progress:
            run = TileRun(plan(module), Lowering.of(self.compiled), self.launch.grid, self.memory, listeners, limits)
            run.output, run.tick, run.only, run.schedule = output, tick or progress.advance, only, SCHEDULES[schedule]
            run.resident = lambda: self.once(_resident)
            run.batch_size = plan(self.module).batch_size  # the same for every stage, so that atomics keep their order
            interpreter.execute(run, self.arguments.values(module))

    def execute_ptx(
        self,
        programs: Sequence[int],
        configure: Callable[[ThreadRun], None] = lambda run: None,
        *,
        compiled: Compiled | None = None,
        schedule: str = "earliest",
        together: bool | None = None,
    ) -> None:
        """Executes the PTX thread by thread, or that of another compile of the same launch.

        `configure` may give the run listeners or a budget. `together` says that programs may wait for each other.
        """
        compiled = compiled or self.compiled
        parameters = self.arguments.parameters(compiled)
        run = launching.prepare(compiled, self.launch.grid, self.memory, parameters, self.limits)
        with Progress(f"Running the threads of {self.launch.name}", len(programs), "programs") as progress:
            run.tick, (run.late_fills, run.late_reads) = progress.advance, SCHEDULES[schedule]
            configure(run)
            launching.launch(run, programs, together)


def _resident(execution: Execution) -> int:
    """Counts the programs that the card holds at once. It assembles the kernel, since registers may be the limit."""
    compiled = execution.compiled
    binary = compile(execution.launch, compiled.triton, compiled.arch, limits=execution.limits)
    return resident_programs(binary if binary.failure is None else compiled)
