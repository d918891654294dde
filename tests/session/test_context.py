"""Tests what a check is given, and that a launch lets go of it."""

import gc
import weakref

import torch
import triton
import triton.language as tl

import tilescope
from tilescope.checks.base import Check
from tilescope.session import examine


@triton.jit
def fill(out):
    tl.store(out + tl.arange(0, 8), 1.0)


class EveryStore(Check):
    def on_access(self, access):
        fields = {"message": f"{self.execution.launch.name} stores here"}
        self.diagnostics.note("promise/store", "warning", [access.op], [(access.op, "")], 1, fields.copy)


def test_a_small_check_needs_only_the_execution_and_the_log(checked, monkeypatch):
    monkeypatch.setattr(examine, "CHECKS", (*examine.CHECKS, EveryStore))
    (finding,) = checked(lambda: fill[(1,)](torch.zeros(8, device="cuda"))).findings
    assert (finding.kind, finding.rule, finding.message) == ("promise", "promise/store", "fill stores here")


def test_the_threads_of_a_run_are_freed_without_the_collector(monkeypatch):
    from tilescope.machine.threads.state import Threads

    made, init = [], Threads.__init__
    monkeypatch.setattr(Threads, "__init__", lambda self, *args: made.append(weakref.ref(self)) or init(self, *args))
    gc.disable()
    try:
        tilescope.run(tilescope.Launch.of(fill, (1,), torch.zeros(8)), arch="sm90", stage="ptx")
        assert made and all(threads() is None for threads in made)
    finally:
        gc.enable()
