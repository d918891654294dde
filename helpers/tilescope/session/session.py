"""Installs the mock GPU, and takes each launch that it intercepts through the checks."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import math
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from ..checks.bounds.freed_memory import FreedMemory
from ..checks.compilation import failure_diagnostic
from ..checks.launch import of_call
from ..checks.mismatch import mismatch_diagnostic
from ..checks.race.streams import StreamRaces
from ..checks.uninitialised.in_results import note_outputs
from ..checks.uninitialised.in_torch import TorchFlow
from ..machine.memory import Memory
from ..mockgpu.cuda.api import mock_gpu
from ..mockgpu.cuda.streams import TIMELINE
from ..mockgpu.inductor.hooks import Hooks
from ..mockgpu.inductor.torch_compile import intercept_compile
from ..mockgpu.torch.autocast import mock_autocast
from ..mockgpu.torch.checkpoint import allow_checkpoints
from ..mockgpu.torch.fake_tensors import keep_fakes_off_the_gpu
from ..mockgpu.torch.graphs import Graphs
from ..mockgpu.torch.placement import Placement
from ..mockgpu.torch.threads import HostThreads
from ..mockgpu.triton.autotuning import intercept_tuning
from ..mockgpu.triton.helion import intercept_helion
from ..mockgpu.triton.launches import intercept
from ..mockgpu.triton.wrap_triton import launch_directly
from ..model.comparison import Comparison
from ..model.diagnostics import Diagnostic
from ..model.elements import Writers
from ..model.findings import Finding, Report, Unchecked
from ..model.launch import Launch, map_leaves
from ..model.options import Settings
from ..oracle.blame import tile_of, writers_behind
from ..oracle.numpy_comparisons import watch_numpy
from ..oracle.pairs import Pair
from ..toolchain import releases, targets
from ..toolchain.compiler import Compiled, compile
from ..util.errors import KernelFailed, TilescopeError, is_refusal
from ..util.lock import DEVICE_LOCK
from ..util.patching import Patches
from ..util.progress import Progress
from ..util.tensors import unobserved
from . import static_prints
from .autotuning import Autotuning
from .context import Context
from .device import Device
from .examine import examine
from .plugins import Plugin
from .results import Results
from .unchecked_work import UncheckedWork, cut_short, here, stopped
from .unreached_launches import may_have_launched_more
from .verdict import Verdict

_PLAIN = (int, float, type(None), torch.Tensor)
_COMPILED = "torch.compile ran its function as it is, so the kernels that it would generate are not checked"


def _in_backward() -> bool:
    """The replay of a CUDA graph may hold a backward pass too."""
    return torch._C._current_graph_task_id() != -1 or TIMELINE.replaying


class Session:
    """While it is open, torch has a mock GPU and every kernel launch is checked."""

    active: Session | None = None

    def __init__(self, settings: Settings, device: Device | None = None, resident: bool = False) -> None:
        """A `resident` session stays open between a notebook's cells, and steps aside for any other."""
        device = device or Device()
        self.settings, self.resident = settings, resident
        self.target = targets.target(settings.arch)
        self.verdict = Verdict(Report(releases.resolve(settings.triton), self.target.name))
        self.shadows = device.shadows
        self.plugins: list[Plugin] = []
        self._results = Results(self._compared)
        self.executed_unchecked = self._results.executed_unchecked  # for a plugin that executes a launch itself
        self._flow = TorchFlow(self.shadows, device.storages, _in_backward)
        self._races = StreamRaces(device.storages, device.pinned, self._admit, self._skip)
        self._freed = FreedMemory(self.shadows, device.storages, self._admit)
        self.placement = Placement(self._flow, self._races, device.storages, device.pinned, self._results.comparisons)
        self.progress = Progress("", patience=math.inf)  # until `count_launches`
        self.threads = HostThreads(self._skip, lambda error: self.ended_by("a thread", error))
        self._failure: Exception | None = None  # the last that a launch raised
        self.uncaught = 0  # how many exceptions ended a thread or an exit handler
        self.warned_of_timing = False
        self._trials = Autotuning(self)
        self._graphs = Graphs(self.placement, self.launch, self._freed.substitute)
        self._patches = Patches()
        self._variables: dict[str, Any] = {}  # of a script that runs as `__main__` inside the session

    @property
    def report(self) -> Report:
        return self.verdict.report

    def __enter__(self) -> Session:
        outer = Session.active
        if outer is not None and not outer.resident:
            raise TilescopeError("a check is already running in this process")
        with self._patches as patches:
            if outer is not None:
                outer.__exit__()
                patches.callback(outer.__enter__)
            self.shadows.admit = self._admit
            self.shadows.start_afresh()
            self._outer_main = sys.modules.get("__main__")
            patches.set(Session, "active", self)
            self._unchecked_work = UncheckedWork(patches, self.settings)
            mock_gpu(patches, self.target, self.placement.on_gpu)
            self._graphs.install(patches, self._unchecked_work.refused)
            launch_directly(patches)
            mock_autocast(patches, self.placement.holds)
            keep_fakes_off_the_gpu(patches)
            allow_checkpoints(patches)
            release = releases.order(self.report.triton)
            intercept_compile(patches, Hooks(self.placement, self, self._trials, release, self._not_generated))
            intercept(patches, self)
            intercept_tuning(patches, self._trials)
            intercept_helion(patches, self._trials, self._skip)
            watch_numpy(patches, self._results.comparisons)
            self.placement.install(patches)
            self.threads.install(patches, self.placement)
            self._patches = patches.pop_all()
        return self

    def __exit__(self, _: object = None, error: BaseException | None = None, *__: object) -> None:
        with self._patches:
            variables, self._variables = self._variables, {}
            if error is None:
                self._flow.script_ended(variables)
            self._settle()
            self._unchecked_work.tie(self.verdict, error)
            if not self.resident:
                self.threads.report_the_busy()

    def _admit(self, diagnostics: list[Diagnostic]) -> list[Finding]:
        return self.verdict.admit(diagnostics)

    def _skip(self, reason: str, rule: str, cause: str = "") -> None:
        self.verdict.skip(here(reason, rule, cause))

    def _not_generated(self, why: str) -> None:
        self._skip(f"{_COMPILED}: {why}", "torch-compile/not-generated", why)

    def _compared(self, pair: Pair) -> None:
        for plugin in () if pair.quiet else self.plugins:
            with unobserved():
                plugin.on_comparison(pair.comparison())

    def authors_of(self, comparison: Comparison) -> tuple[list[int] | None, Writers | None]:
        """Gives one program's tile, and each element's writer, for a comparison that has just been made."""
        pairs = reversed(self._results.comparisons.pairs)
        pair = next((pair for pair in pairs if pair.stack is comparison.stack), None)
        return (tile_of(pair.actual), writers_behind(pair.actual)) if pair else (None, None)

    def traced(self, who: str, error: BaseException) -> bool:
        """Takes an exception that escaped. True if a failed comparison raised it, which the report now covers."""
        with DEVICE_LOCK, unobserved():
            if (pair := self._results.behind(error)) is None:
                return False
            comparison = pair.comparison()
            if not comparison.raised:
                comparison.raised = True
                for plugin in self.plugins:
                    if pair.quiet:
                        plugin.on_comparison(comparison)
                    plugin.on_assertion_failure(comparison)
            kernels = pair.actual.version.origin.kernels if pair.actual.version.origin else frozenset()
            causes = [f for f in self.report.findings if f.severity == "error" and f.kind != "mismatch"]
            if not any(cause.kernel in kernels for cause in causes) and not self.verdict.admit(
                [mismatch_diagnostic(pair)]
            ):
                return False  # a comment silenced it
            if may_have_launched_more(error, self._results.launch_sites):
                self.verdict.skip(
                    stopped(
                        error,
                        f"{who} stopped at a failed comparison, and may have had more to launch",
                        "script/failed-comparison",
                        who,
                    )
                )
            return True

    def ended_by(self, who: str, error: BaseException) -> None:
        """What `who` had yet to launch is unchecked. That goes without saying if a finding is what stopped it."""
        self.uncaught += 1
        if not self.traced(who, error) and (error is not self._failure or self.report.exit_status() != 1):
            self.verdict.skip(cut_short(who, error))

    def _settle(self) -> None:
        TIMELINE.finish()
        self._flow.loss_scaling.settle()
        if self.resident:
            if self.shadows.unread:
                gc.collect()  # a launch's own cycles keep its dropped tensors alive
            self.shadows.spare_the_living()
        self.shadows.settle()

    def count_launches(self) -> Progress:
        """Shows progress over many launches, each of which may be too short to show its own."""
        self.progress.close()
        self.progress = Progress("Checked", None, "launches")
        return self.progress

    def require_a_launch(self, who: str) -> None:
        if not (self.report.launches or self.report.unchecked or "launch" in self.report.kinds):
            self.verdict.skip(Unchecked("", f"{who} launched no Triton kernel", rule="run/no-launch"))

    def take_report(self, settle: bool, ending: BaseException | None = None) -> Report:
        """What has been found since the last call. With `settle`, suspicions start afresh too."""
        if settle:
            self._results.comparisons.let_go()
            self._settle()
            self.shadows.start_afresh()
        self._unchecked_work.tie(self.verdict, ending)
        report = self.report
        self.verdict = Verdict(Report(report.triton, report.arch), self.verdict.waivers)
        return report

    def compile(self, launch: Launch, until: str) -> Compiled:
        with self._serving():
            return compile(launch, self.report.triton, self.report.arch, until=until, limits=self.settings.limits)

    def shown(self, launch: Launch) -> Compiled:
        with self._serving():
            return compile(launch, self.report.triton, self.report.arch, limits=self.settings.limits, for_show=True)

    def warm_up(self, launch: Launch) -> Compiled:
        """A kernel that compiles and does not fit is refused only when it is launched."""
        compiled = self.compile(launch, "ptx")
        static_prints.show(launch, compiled)
        if compiled.failure is not None and not compiled.metadata:
            with self._serving():
                self.verdict.admit([failure_diagnostic(launch.name, compiled.failure)])
                raise compiled.failure.error(launch.name)
        return compiled

    def launch(self, launch: Launch) -> Compiled | None:
        if self.settings.options:
            launch = dataclasses.replace(launch, options={**launch.options, **self.settings.options})
        self.threads.note_launch()
        if (main := sys.modules.get("__main__")) is not self._outer_main and not self.resident:
            self._variables = vars(main)
        with self._serving():
            if foreign := {k: v for k, v in launch.args.items() if not isinstance(v, _PLAIN)}:
                launch = launch.replace(**{k: map_leaves(v, self.placement.resolved) for k, v in foreign.items()})
            self.placement.align(launch.tensors().values())
            if TIMELINE.capturing and (compiled := self.compile(launch, "ptx")).failure is None:
                if self._trials.divert is None:  # a tuner's trial is no part of the graph
                    self._graphs.note(launch)
                return compiled
            if self._trials.divert is not None:
                self._trials.divert(launch)
                return None
            return self.check(launch, self.memory())

    @contextlib.contextmanager
    def _serving(self) -> Iterator[None]:
        """Around our work for the script, in whichever thread or process it asks."""
        ends = self._unchecked_work
        in_a_fork = ends.told_to_the_parent(self, self.verdict) if ends.children.in_a_fork else contextlib.nullcontext()
        with DEVICE_LOCK, unobserved(), in_a_fork:
            try:
                yield
            except Exception as error:
                self._failure = error
                if isinstance(error, TilescopeError):
                    ends.refused(error)
                raise

    def memory(self) -> Memory:
        self.placement.on_gpu.borrowers.add(memory := Memory(self.placement.storage_at))
        return memory

    def check(self, launch: Launch, memory: Memory) -> Compiled | None:
        compiled, raised = None, True
        with self._results.around(launch, len(self.report.launches)):
            for plugin in self.plugins:
                plugin.on_launch(launch)
            try:
                instead = (plugin.execute(launch, memory) for plugin in self.plugins)
                compiled, raised = next(filter(None, instead), None) or self._examine(launch, memory), False
            finally:
                for plugin in self.plugins:
                    plugin.on_launch_end(launch, compiled, raised)
        self.progress.advance()
        return compiled

    def refuse(self, kernel: str, error: TypeError) -> NoReturn:
        diagnostics: list[Diagnostic] = []
        raised = of_call(error).noted(kernel, diagnostics)
        with self._serving():
            self.verdict.admit(diagnostics)
            raise raised

    def welcome_cpu_tensors(self) -> None:
        self.placement.interpreting = True

    def _executed(self, context: Context, ended: bool) -> None:
        self._results.executed(context.execution, context.stores, ended)
        self._freed.executed(context.execution)
        if ended:
            self._races.executed(context.execution, context.stores, context.diagnostics)
            note_outputs(context.execution, self.shadows)
        if _in_backward():
            self.shadows.gradients.update(context.stores.by_storage)

    def _examine(self, launch: Launch, memory: Memory) -> Compiled | None:
        self._races.launching(memory, launch)
        try:
            return examine(
                launch,
                self.verdict,
                self.shadows,
                self.settings,
                memory,
                self.placement.out_of_reach,
                self._executed,
            )
        except (KernelFailed, TilescopeError, TypeError):
            raise
        except Exception as error:  # ours, so the script goes on and the launch counts as unchecked
            if is_refusal(error):
                raise
            where = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"tilescope itself failed, in {where.name}: {error!r}. Please report this"
            self.verdict.skip(Unchecked(launch.name, reason, rule="launch/crash", cause=repr(error)))
            return None
