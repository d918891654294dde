"""Checks a script inside a worker's process, for `run_job`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from ..model.options import Settings
from ..session.session import Session
from ..util.callers import is_machinery
from ..util.files import digest, unmirrored
from .jobs import Job, PluginType
from .script import run_script
from .serve import answer
from .subject import Script


class Checker:
    """Runs the script once, under the plugins that it is sent."""

    def __init__(self, script: Script, arguments: list[str]) -> None:
        self.script, self.arguments = script, arguments

    def check(self, settings: Settings, plugins: Sequence[PluginType]) -> Job:
        session = Session(settings)
        session.plugins += [make(session) for make in plugins]

        def job() -> Job:
            files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
            own = [Path(unmirrored(f)) for f in files if f and "-packages/" not in f and not is_machinery(f)]
            results = {make: plugin.result() for make, plugin in zip(plugins, session.plugins)}
            return Job(session.report, "", results, {str(p): digest(p.read_bytes()) for p in own if p.is_file()})

        def answer_at_once() -> int:
            answer(job())
            return 0

        with session.count_launches():
            run_script(session, self.script, self.arguments, answer_at_once)
        return job()
