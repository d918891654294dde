"""Checks a script in a process of its own, so that it cannot disturb the caller, nor one run the next."""

from __future__ import annotations

import math
import pickle
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.files import write_atomically
from ..core.findings import Report, Unchecked
from ..core.process import child, how_it_ended, python_running, unattended
from ..core.progress import Progress
from ..core.reading import Script, ScriptLike, read_script
from ..core.settings import Settings
from ..toolchain import releases, targets

# Called with the Session and its Patches, in the job's process. It returns a value that it goes on to fill.
Probe = Callable[..., Any]


@dataclass(frozen=True)
class Order:
    script: Script
    arguments: list[str]
    settings: Settings
    probes: list[Probe]
    answer: Path  # where the Job goes
    news: Path  # where progress goes


@dataclass
class Job:
    report: Report
    output: str = ""
    extras: dict[Probe, Any] = field(default_factory=dict)  # what each probe gathered
    modules: dict[str, str] = field(default_factory=dict)  # the user's own imported files, and their hashes
    finished: bool = True


def run_job(
    script: ScriptLike,
    arguments: Sequence[str],
    settings: Settings,
    probes: Sequence[Probe] = (),
    deadline: float | None = None,
    cancelled: threading.Event | None = None,
) -> Job:
    """A job that can be `cancelled` is one of many, whose progress the caller shows."""
    script = read_script(script)
    blank = Report(releases.resolve(settings.triton), targets.target(settings.arch).name)
    releases.location(blank.triton)
    with tempfile.TemporaryDirectory(prefix="tilescope-") as folder:
        answer, log, news = Path(folder, "answer"), Path(folder, "log"), Path(folder, "progress")
        news.touch()
        order = Path(folder, "order")
        write_atomically(order, pickle.dumps(Order(script, list(arguments), settings, list(probes), answer, news)))
        environment = unattended(PYTHONUNBUFFERED="1")
        command = [*python_running(f"{__package__}.job_process"), str(order)]
        with (
            Progress(f"Checking {script.name}", patience=math.inf if cancelled else 3) as progress,
            log.open("wb") as file,
            child(command, stdout=file, stderr=file, env=environment) as process,
        ):
            while process.poll() is None and not (cancelled and cancelled.is_set()):
                if deadline is not None and time.monotonic() > deadline:
                    break
                try:
                    process.wait(0.1)
                except subprocess.TimeoutExpired:
                    progress.advance(0, news.read_text("utf-8", "ignore"))
            status = process.poll()
        output = log.read_text(errors="replace")
        if not answer.exists():
            reason = "the time ran out" if status is None else f"the script's process died: {how_it_ended(status)}"
            blank.unchecked.append(Unchecked("", reason))
            return Job(blank, output, finished=False)
        job: Job = pickle.loads(answer.read_bytes())
    job.output = output
    return job
