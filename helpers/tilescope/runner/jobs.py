"""Checks a script once in a worker, so that it cannot disturb the caller, nor one run the next."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..model.findings import Report, Unchecked
from ..model.options import Settings
from ..toolchain import releases, targets
from ..util.progress import Progress
from .subject import ScriptLike, read_script
from .worker import Died, OutOfTime, Worker

PluginType = Callable[..., Any]  # makes a session's Plugin from the session, in the job's process


@dataclass
class Job:
    """What came of checking a script in a worker."""

    report: Report
    output: str = ""
    results: dict[PluginType, Any] = field(default_factory=dict)  # what each plugin gathered
    modules: dict[str, str] = field(default_factory=dict)  # the user's own imported files, and their hashes
    finished: bool = True


def run_job(
    script: ScriptLike,
    arguments: Sequence[str],
    settings: Settings,
    plugins: Sequence[PluginType] = (),
    deadline: float | None = None,
    cancelled: threading.Event | None = None,
    *,
    isolated: bool = True,
) -> Job:
    """A job that can be `cancelled` is one of many, whose progress the caller shows."""
    script = read_script(script)
    blank = Report(releases.resolve(settings.triton), targets.target(settings.arch).name)
    releases.location(blank.triton)
    with (
        Worker(f"{__package__}.job_process:Checker", script, list(arguments), isolated=isolated) as worker,
        Progress(f"Checking {script.name}", patience=math.inf if cancelled else 3) as progress,
    ):
        try:
            job: Job = worker.call(
                "check", settings, plugins, progress=progress, deadline=deadline, cancelled=cancelled
            )
            if not isolated:
                worker.finish()
        except (Died, OutOfTime) as stop:
            reason = f"the script's process died: {stop}" if isinstance(stop, Died) else "the time ran out"
            blank.unchecked.append(Unchecked("", reason, rule="run/died" if isinstance(stop, Died) else "run/timeout"))
            job = Job(blank, finished=False)
        job.output = worker.output
    return job
