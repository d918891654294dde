"""Watches a job that runs on a real GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any

import torch

from ...checks.miscompile.on_gpu import Budget, GpuResult
from ...machine.execution import Execution
from ...model.launch import Launch
from ...model.options import Limits
from ...model.outcome import as_array
from ...saved.contents import Saved
from ...toolchain.compiler import compile
from ...util.errors import Unsupported
from .accesses import Accesses, accesses_of
from .hooks import Call
from .keeper import Keeper
from .nans import fresh_nans
from .reruns import rerun_on_gpu
from .snapshots import Snapshot, current_stack, live_storages
from .vault import Vault, roles_of


class GpuWatcher:
    """Makes each launch, and hands the keeper the one that it wants. To watch for NaNs, it never waits for the GPU."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._vault = keeper, Vault(keeper)
        self._known: dict[Hashable, tuple[Accesses, Any] | None] = {}
        self._budgets: dict[Hashable, Budget] = {}

    def __call__(self, call: Call) -> Any:
        if call.key not in self._known:
            self._known[call.key] = None
            with self._keeper.harmlessly():
                accesses = accesses_of(launch := call.build(call.values), self._keeper.arch)
                self._known[call.key] = accesses, roles_of(launch, call.values, accesses)
        if (known := self._known[call.key]) is None:
            return call.run()
        accesses, roles = known
        if self._keeper.wish.when == "nan" and roles is not None:
            return self._vault.guard(call, accesses, roles)
        self._vault.settle()
        return self._waiting(call, accesses)

    def finish(self) -> None:
        self._vault.settle()

    def _waiting(self, call: Call, accesses: Accesses) -> Any:
        """Has the inputs safe on the host before the launch, since a fault leaves nothing on the GPU readable."""
        keeper, snapshot = self._keeper, None
        if (earlier := _fault()) is not None:
            keeper.done = keeper.went_wrong = True
            keeper.say(
                f"before launch {keeper.launches:,}, a torch op or a kernel that was not watched faulted: {earlier}"
            )
            return call.run()
        with keeper.harmlessly():
            circumstances = keeper.circumstances(keeper.launches, current_stack())
            snapshot = Snapshot(call.build(call.values), accesses, circumstances, live_storages)
        try:
            return call.run()
        finally:
            if snapshot is not None:
                with keeper.harmlessly():
                    self._judge(call, snapshot, accesses)

    def _judge(self, call: Call, snapshot: Snapshot, accesses: Accesses) -> None:
        keeper, when = self._keeper, self._keeper.wish.when
        if (fault := _fault()) is not None:
            return keeper.keep(snapshot.saved, f"it faulted, with {fault}")
        if when == "error":
            return None
        saved, ran = snapshot.finish(), call.build(call.values)  # by now Inductor has chosen its config
        tensors = {name: value for name, value in saved.launch.args.items() if name in saved.launch.tensors()}
        saved.launch = dataclasses.replace(ran, args={**ran.args, **tensors}) if ran.compiled_for else saved.launch
        if when == "always":
            keeper.keep(saved)
        elif when == "nan":
            keeper.take_nan(saved, fresh_nans(saved, accesses, rerun_on_gpu))
        elif difference := self._difference(saved, self._budgets.setdefault(call.key, Budget())):
            keeper.keep(saved, difference)

    def _difference(self, saved: Saved, budget: Budget) -> str:
        if saved.by_address:
            raise Unsupported("it makes pointers from integers")
        launch: Launch = saved.launch
        compiled = compile(launch, None, self._keeper.arch)
        execution = Execution(launch, compiled, Limits())
        execution.execute(execution.module)
        found = {name: as_array(tensor) for name, tensor in saved.outputs.items()}
        meant = {name: execution.launch.tensors()[name] for name in found}
        result = GpuResult(launch, compiled, meant, found, str(self._keeper.gpu), is_here=False)
        if result.gross(found):
            budget.renew()
        return next((each.example for each in result.diagnostics(Limits(), budget.charge)), "")


def _fault() -> str | None:
    """Waits for the GPU, and gives its complaint if it has one."""
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None
