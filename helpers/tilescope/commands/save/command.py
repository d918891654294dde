"""Runs a job, or a part of one, and saves the launch that goes wrong."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from ...mockgpu.subprocesses.children import SITE
from ...model.options import Settings
from ...runner.script import run_plainly, run_script
from ...runner.subject import Script
from ...saved.container import SUFFIX
from ...session.device import SHARED
from ...session.session import Session
from ...toolchain import targets
from ...util.patching import Patches
from .hooks import intercept
from .keeper import Keeper
from .on_cpu import CpuWatcher
from .on_gpu import GpuWatcher
from .wishes import GIGABYTES, MOST, SETTING, Wish

_NO_GPU = "there is no GPU, so the job runs on the CPU machine"


def save(script: Script, arguments: Sequence[str], wish: Wish) -> int:
    """Runs a whole job. Gives 1 if a launch went wrong, 2 if one could not be saved, and else the job's own status."""
    earlier = set(Path(wish.output).glob(f"*{SUFFIX}"))
    with Patches() as patches:
        patches.setenv(SETTING, json.dumps({"parent": os.getpid(), **dataclasses.asdict(wish)}))
        if _has_a_gpu():
            patches.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")])))
            with _on_gpu(wish) as keeper:
                status = run_plainly(script, arguments)
        else:
            session = Session(Settings(compiler="off"))
            with _on_cpu(wish, session) as keeper:
                run_script(session, script, arguments, lambda: 2)
            stops = (each for each in session.report.unchecked if each.rule.startswith(("script/", "pytest/")))
            status = int("mismatch" in session.report.kinds or any(stops))
    by_children = wish.when != "always" and set(Path(wish.output).glob(f"*{SUFFIX}")) - earlier
    return 2 if keeper.failed else 1 if keeper.went_wrong or by_children else status


@contextlib.contextmanager
def saving(
    when: str = "nan",
    *,
    kernel: str | None = None,
    output: str | os.PathLike[str] = "launches",
    max_launches: int = MOST,
    max_gigabytes: float = GIGABYTES,
) -> Iterator[list[Path]]:
    """Watches the launches inside. Yields the list of the saved files, which is whole once the block has ended."""
    wish = Wish(when, kernel, str(Path(output).absolute()), max_launches, max_gigabytes)
    with contextlib.ExitStack() as stack:
        if _has_a_gpu():
            yield stack.enter_context(_on_gpu(wish)).paths
            return
        if (session := Session.active) is None:
            stack.enter_context(SHARED.watched())
            session = stack.enter_context(Session(Settings(compiler="off"), SHARED))
        yield stack.enter_context(_on_cpu(wish, session)).paths


def join() -> None:
    """Watches a child process of the job, such as a rank, until it ends. `child_site` calls this."""
    given = json.loads(os.environ[SETTING])
    if given.pop("parent") != os.getpid() and (Session.active or _has_a_gpu()):
        stack, wish = contextlib.ExitStack(), Wish(**given)
        stack.enter_context(_on_gpu(wish) if Session.active is None else _on_cpu(wish, Session.active))
        atexit.register(stack.close)
        if "multiprocessing.util" in sys.modules:  # its processes leave without calling exit handlers
            sys.modules["multiprocessing.util"].Finalize(None, stack.close, exitpriority=0)


def _has_a_gpu() -> bool:
    return Session.active is None and torch.cuda.is_available()


@contextlib.contextmanager
def _on_gpu(wish: Wish) -> Iterator[Keeper]:
    keeper = Keeper(wish, targets.target(None).name, targets.present_name())
    watcher = GpuWatcher(keeper)
    with Patches() as patches:
        patches.callback(keeper.sum_up)
        patches.callback(watcher.finish)  # once the hooks are gone
        intercept(patches, keeper, watcher)
        yield keeper


@contextlib.contextmanager
def _on_cpu(wish: Wish, session: Session) -> Iterator[Keeper]:
    keeper = Keeper(wish, session.report.arch, None)
    keeper.say(_NO_GPU + ", where nothing can differ from the CPU machine" * (wish.when == "mismatch"))
    session.plugins.append(watcher := CpuWatcher(session, keeper))
    try:
        yield keeper
    finally:
        session.plugins.remove(watcher)
        keeper.sum_up()
